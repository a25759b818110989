import json
import random

import pytest

from metol import ModelError
from metol.runtime.hints import ProviderHints
from metol.store.manifest import parse_manifest, version_key
from metol.store.package import open_package
from tests.store.samples import manifest, place

TEXT = json.dumps(
    {
        "id": "rawdenoise-é",
        "name": "Rauschen ü",
        "task": "rawdenoise",
        "attributes": {"input_sizes": [512, 256], "model_linear": {"target_mean": None, "input_sizes": [384]}},
    },
    indent=2,
    ensure_ascii=False,
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editor_may_save_it(encoding, newline):
    parsed = parse_manifest(TEXT.replace("\n", newline).encode(encoding), "m")
    assert (parsed.id, parsed.name, parsed.tile_size("model_bayer")) == ("rawdenoise-é", "Rauschen ü", 512)


def test_defaults_are_darktables_and_unknown_keys_are_ignored():
    parsed = parse_manifest(b'{"id": "a", "name": "b", "variants": {"bayer": 1}, "arch": null}', "m")
    assert (parsed.task, parsed.arch, parsed.backend, parsed.num_inputs) == ("general", "", "onnx", 1)
    assert version_key(parsed.version) == (0, 0)
    assert parsed.tile_size("model") is None


def test_keywords_may_have_any_case_and_spacing():
    parsed = parse_manifest(manifest(task=" Ｍask ", arch="SAM2", backend="ONNX"), "m")
    assert (parsed.task, parsed.arch, parsed.backend) == ("mask", "sam2", "onnx")


def test_dotted_attributes():
    parsed = parse_manifest(TEXT.encode(), "m")
    assert parsed.tile_size("model_linear") == 384
    assert parsed.attribute("model_linear.target_mean", 0.3) is None
    assert parsed.attribute("model_bayer.target_mean", 0.3) == 0.3
    assert parsed.attribute("input_sizes.deeper", "default") == "default"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"[]", "one JSON object"),
        (b'{\n"id": "a",\n}', "line 3"),
        (b'{"id": "a",\n"name": "caf\xe9"}', "line 2 is not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "a", "name": "a", "model_card": {"note": "\\ud800"}}', "not valid Unicode"),
        (b" " * (1 << 20) + b"{}", "larger than 1 MiB"),
        (b'{"name": "a"}', '"id" is missing'),
        (b'{"id": "a"}', '"name" is missing'),
        (manifest(version=1.1), '"version" must be a string'),
        (manifest(num_inputs="2"), '"num_inputs" must be'),
        (manifest(cpu_only="cuda"), '"cpu_only" must be a list'),
        (manifest(attributes={"input_sizes": 512}), '"attributes.input_sizes" must be a list'),
        (manifest(attributes={"model_x2": {"input_sizes": [0]}}), '"attributes.model_x2.input_sizes"'),
        (manifest(attributes={"shadow_boost": "false"}), "true or false"),
        *[(manifest(name), "usable as a folder name") for name in ("", ".", "..", "a/b", "a\\b", ".lock", "a\n", "C:")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(content, cause):
    with pytest.raises(ModelError, match=rf"^here/config\.json: .*{cause}"):
        parse_manifest(content, "here/config.json")


def test_any_value_in_any_place_loads_or_is_named(tmp_path):
    values = [None, True, 0, -1, 1.5, 1e400, "", "x", [], [None], ["x"], [[]], {}, {"model": None}, {"a": {"b": 1}}]
    keys = ["name", "task", "version", "num_inputs", "model_card", "cpu_only", "coreml_format", "attributes"]
    keys += ["ort_optimization", "ort_optimization_provider"]
    choices, outcomes = random.Random(0), set()
    for _ in range(300):
        key, value = choices.choice(keys), choices.choice(values)
        folder = place(tmp_path, graphs={}, **{key: value})
        try:
            package = open_package(folder)
            package.hints("model"), package.manifest.tile_size("model"), version_key(package.manifest.version)
            outcomes.add("loaded")
        except ModelError as error:
            assert key in str(error)
            outcomes.add("named")
    assert outcomes == {"loaded", "named"}


def test_versions_compare_as_two_integers():
    assert sorted(["1.10", "2", "1.9.7", "beta", "0.1"], key=version_key) == ["beta", "0.1", "1.9.7", "1.10", "2"]


def test_provider_hints_by_stem(tmp_path):
    package = open_package(
        place(
            tmp_path,
            cpu_only={"model_bayer": ["CoreML", "ROCm"]},
            coreml_format="mlprogram",
            ort_optimization={"model_bayer": "BASIC", "model_linear": "fastest"},
            ort_optimization_provider={"DirectML": "none", "CUDA": {"model_bayer": "all"}},
        )
    )
    by_provider = {"directml": "disabled"}
    assert package.hints("model_linear") == ProviderHints(frozenset(), "mlprogram", "all", by_provider)
    assert package.hints("model_bayer") == ProviderHints(
        frozenset({"coreml", "rocm"}), "mlprogram", "basic", by_provider | {"cuda": "all"}
    )
