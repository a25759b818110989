"""The fuzzers run by hand, so this keeps them in step with the code. It needs no atheris."""

import random
from importlib import import_module

import pytest

from fuzz import driver


@pytest.mark.parametrize("name", ["archives", "containers", "manifests", "onnx", "raws", "sidecars", "tflite"])
def test_a_seed_is_sound_and_its_mutations_find_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "goes_all_the_way", lambda content: True)
    fuzzer, chance = import_module(f"fuzz.{name}"), random.Random(0)
    seed = fuzzer.seeds(tmp_path)[0]
    fuzzer.check(seed, tmp_path)
    for _ in range(5):
        driver.attempt(fuzzer.check, getattr(fuzzer, "mutate", driver.overwrite)(seed, chance), tmp_path)
