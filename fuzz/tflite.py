"""The TFLite reader, and the lowering of its operators."""

from fuzz import driver
from metol.importers.loading import load_model
from tests.importers.tflite import test_bad_files


def seeds(folder):
    return [seed for seed in dict.fromkeys(test_bad_files.seeds()) if len(seed) <= 4000]


def check(content, folder):
    load_model(content)


if __name__ == "__main__":
    driver.main("tflite", seeds, check, ("metol.importers.tflite",))
