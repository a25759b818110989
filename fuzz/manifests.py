"""A model's config.json, and what the listing and the tasks read from it."""

import json
from pathlib import Path

import metol
from fuzz import driver
from metol.store.manifest import parse_manifest, version_key
from metol.store.package import Package
from tests.store import samples

_VALUES = (None, True, 0, -1, 1.5, 10**30, float("nan"), float("inf"), "", "..", "\0", "\ud800", "x" * 300, "9" * 5000)
_VALUES += ([], [None], [0], [[1]], ["cuda"], {}, {"model": None}, {"model": []}, {"input_sizes": [1e308]})


def seeds(folder):
    hints = {"cpu_only": {"model": ["CoreML"]}, "coreml_format": "mlprogram", "ort_optimization": {"model": "basic"}}
    full = samples.manifest(**hints, ort_optimization_provider={"cuda": "none"}, model_card={"a": "b"}, num_inputs=2)
    shipped = [path.read_bytes() for path in Path(metol.__file__).parent.glob("store/builtin/*/config.json")]
    return [samples.manifest(), full, full.decode().encode("utf-16"), *shipped]


def check(content, folder):
    manifest = parse_manifest(content, "config.json")
    version_key(manifest.version)
    # These are printed, and so must be real text.
    "".join(
        [manifest.name, manifest.description, manifest.task, manifest.version, *manifest.model_card.values()]
    ).encode()
    for stem in ("model", *manifest.attributes):
        manifest.tile_size(stem)
        Package(manifest, folder, "folder", "package").hints(stem)


def mutate(content, chance):
    try:
        return json.dumps(_changed(json.loads(content), chance)).encode()
    except (ValueError, RecursionError):
        return driver.overwrite(content, chance)


def _changed(value, chance):
    if not isinstance(value, dict) or not value or chance.random() < 0.1:
        return chance.choice(_VALUES)
    key = chance.choice(list(value))
    return value | {
        key if chance.random() < 0.9 else f"{key}.{chance.choice(list(value))}": _changed(value[key], chance)
    }


if __name__ == "__main__":
    driver.main("manifests", seeds, check, ("metol.store",), mutate)
