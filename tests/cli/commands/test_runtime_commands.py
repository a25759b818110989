"""`metol run`, `inspect`, `bench` and `providers`."""

import json
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks.networks import Network
from metol.cli.app import main
from metol.importers import loading
from metol.pipeline.network import Network as PhotoNetwork
from metol.runtime.providers.table import PROVIDER_NAMES
from metol.store.settings import Settings
from tests.importers.tflite import files as tflite
from tests.runtime.helpers import assert_same, bare, build, mixed_network, noise, parse
from tests.store.calls import resolve_model
from tests.tasks import small_models

X = noise(1, 3, 8, 8)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mixed.onnx").write_bytes(mixed_network())
    Path("pair.onnx").write_bytes(build("g (float[n] a, float[n] b) => (float[n] file) { file = Sub(a, b) }"))
    np.save("x.npy", X)
    np.save("a=1.npy", np.float32([5, 7]))
    np.savez("both.npz", a=np.float32([5, 7]), b=np.float32([1, 2]))


def metol(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def report(line):
    result = metol(f"{line} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_run_stores_the_outputs():
    result = metol("run mixed.onnx --input input=x.npy -o out.npz --provider native")
    assert (result.exit_code, result.stdout.split()[:2]) == (0, ["output", "float32"])
    assert_same(dict(np.load("out.npz")), bare(mixed_network(), {"input": X}))
    assert report("run mixed.onnx -i x.npy")["outputs"] == [
        {"name": "output", "dtype": "float32", "shape": [1, 3, 8, 8]}
    ]


@pytest.mark.parametrize("inputs", ["-i both.npz", "-i a=a=1.npy -i b=both.npz"])
def test_run_takes_named_arrays(inputs):
    metol(f"run pair.onnx {inputs} -o out.npz")
    assert np.load("out.npz")["file"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run absent.onnx -i x.npy", 1, "absent.onnx: no such model"),
        ("run x.npy -i x.npy", 1, "x.npy: "),
        ("run mixed.onnx", 1, "input 'input' is missing"),
        ("run mixed.onnx -i absent.npy", 1, "absent.npy: No such file"),
        ("run mixed.onnx -i image=x.npy", 1, "no input 'image'"),
        ("run mixed.onnx -i a=1.npy", 1, "must have rank 4"),
        ("run mixed.onnx -i pair.onnx", 1, "pair.onnx: cannot read an array"),
        ("run mixed.onnx -i cut.npy", 1, "cut.npy: cannot read an array"),
        ("run mixed.onnx -i objects.npy", 1, "objects.npy: cannot read an array: it holds Python objects"),
        ("run mixed.onnx -i x.npy -o absent/out.npz", 1, "cannot write"),
        ("run mixed.onnx -i x.npy -o x.npy", 2, "will not be overwritten"),
        ("run mixed.onnx -i x.npy -o .", 2, "must be a file, not a folder"),
        ("bench mixed.onnx -i x.npy --trace=.", 2, "must be a file, not a folder"),
        ("bench mixed.onnx -i x.npy --trace=", 2, "it is empty"),
        ("run mixed.onnx -i x.npy -i x.npy", 2, "given twice"),
        ("run mixed.onnx -i x.npy --provider cuba", 2, "the known ones are"),
        ("run mixed.onnx -i x.npy --dim height=4", 1, "must have shape [1, 3, 4, width]"),
        ("run pair.onnx -i x.npy", 2, "say which input"),
        ("bench mixed.onnx --trace mixed.onnx", 2, "will not be overwritten"),
        ("bench mixed.onnx --shape input=1x3x999999x999999", 2, "too large"),
        ("bench mixed.onnx --shape image=1x3x8x8", 1, "no input 'image'"),
        ("inspect mixed.onnx --shape input=1x4x8x8", 1, "must have shape"),
        ("inspect mixed.onnx --shape 1x3x8x8", 2, "INPUT=1x3x512x512"),
        ("inspect mixed.onnx --dim height=1x2", 2, "NAME=SIZE"),
    ],
)
def test_bad_input_gets_a_message_and_changes_no_file(line, status, message):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:200])
    np.save("objects.npy", np.array([{}], object))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = metol(line)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_inspect_counts_and_explains():
    found = report("inspect mixed.onnx --provider native --shape input=1x3x10x20")
    assert found["inputs"][0]["shape"] == [1, 3, "height", "width"]
    assert found["outputs"][0]["planned_shape"] == [1, 3, 10, 20]
    assert found["operators"] == {"Conv": 2, "Relu": 1, "LogSoftmax": 1}
    assert found["parameters"] == 2 * 3 * 16 * 9 + 16 + 3
    assert found["flops"] == 2 * 200 * (2 * 3 * 16 * 9)
    assert [partition["delegate"] for partition in found["partitions"]] == ["native", "cpu", "native"]
    assert found["partitions"][1]["reason"] == "native does not take LogSoftmax"
    assert found["arena_bytes"] > 0


def test_inspect_gives_the_receptive_field_of_picture_models_only():
    net = Network()
    Path("deep.onnx").write_bytes(net.finish(net.conv(net.conv(net.input("input", [1, 3, "h", "w"]), 3, 4, 5), 4, 3)))
    assert "up to 3 pixels to each side" in metol("inspect deep.onnx").stdout
    assert report("inspect pair.onnx")["image"] is None


@pytest.mark.parametrize(
    ("graph", "side", "provider"),
    [
        (small_models.small_unet(size=(16, 16)), 16, "native"),
        (small_models.small_unet(), 256, "native"),
        (small_models.tile_mean(), 64, "cpu"),
    ],
    ids=["fixed", "free", "tiled"],
)
def test_inspect_and_bench_use_the_plan_that_a_task_runs(graph, side, provider):
    folder = small_models.package(Path(), model=graph, attributes={"input_sizes": [64]})
    with PhotoNetwork(resolve_model(folder, "denoise"), "model", Settings()) as network:
        picture = small_models.random_picture(side, side)
        list(network.apply(side, side, lambda top, bottom: [picture[top:bottom]], overlap=8))
        ran = [asdict(compiled.partition) for compiled in network._session._planner.latest.partitions]
    found = report(f"inspect {folder}")
    assert (found["partitions"], found["provider"]) == (ran, provider)
    timed = report(f"bench {folder} --provider auto --rounds 1 --profile")
    assert timed["shapes"] == {"input": [1, 3, side, side]}
    automatic = timed["providers"][1]
    assert automatic["ran_on"] == provider and (automatic["identical"] or automatic["agreement_db"] > 90)
    assert {timing["partition"] for timing in automatic["profile"]} == {partition["name"] for partition in ran}


def test_a_denoiser_is_inspected_and_timed_with_its_noise_planes_at_a_padded_size():
    options = "denoise-metol --shape input=1x3x33x50"
    found = report(f"inspect {options}")
    multiple = found["image"]["alignment"]
    size = [33 + -33 % multiple, 50 + -50 % multiple]
    assert [tensor["planned_shape"][2:] for tensor in found["inputs"] + found["outputs"]] == [size] * 3
    assert [partition["delegate"] for partition in found["partitions"]] == ["native"]
    timed = report(f"bench {options} --provider auto --rounds 1")
    assert [shape[2:] for shape in timed["shapes"].values()] == [size] * 2
    assert timed["providers"][1]["ran_on"] == "native"


def test_bench_runs_given_inputs_as_run_does():
    Path("unet.onnx").write_bytes(small_models.small_unet())
    timed = report("bench unet.onnx -i x.npy --provider auto --rounds 1")
    assert timed["providers"][1]["ran_on"] == report("run unet.onnx -i x.npy")["provider"] == "cpu"


@pytest.mark.parametrize("model", ["mixed.onnx", "pair.onnx"])
def test_inspect_imports_a_model_once(model, home, monkeypatch):
    monkeypatch.setattr(loading, "load_model", load := Mock(wraps=loading.load_model))
    report(f"inspect {model}")
    assert load.call_count == 1


@pytest.mark.parametrize(("pixels", "provider"), [(np.uint8, "cpu"), (np.float32, "native")])
def test_inspect_shows_an_eight_bit_model_as_a_task_runs_it(pixels, provider):
    """With float pixels and 8-bit weights, it is a dynamic-range model."""
    coding = {"scale": 1 / 255, "zero_point": 0} if pixels is np.uint8 else {}
    weights = (100 * np.eye(3)).astype(np.uint8 if coding else np.int8).reshape(3, 1, 1, 3)
    inputs = [
        tflite.fed(np.zeros((1, 16, 16, 3), pixels), **coding),
        tflite.constant(weights, scale=0.005, zero_point=0),
    ]
    options, result = tflite.options("Conv2D", strideH=1, strideW=1), tflite.Tensor(pixels, **coding)
    Path("half.tflite").write_bytes(tflite.write(tflite.single("CONV_2D", inputs, options, [result])))
    with PhotoNetwork(resolve_model(Path("half.tflite"), "denoise"), "model", Settings()) as network:
        list(network.apply(16, 16, lambda top, bottom: [noise(bottom - top, 16, 3)], overlap=8))
        geometry, ran_on = network.geometry, network.provider
    found = report("inspect half.tflite")
    assert found["inputs"][0]["dtype"] == np.dtype(pixels).name
    assert (found["image"]["scale"], found["image"]["local"]) == (1, geometry.local)
    assert found["provider"] == ran_on == provider
    native = report("bench half.tflite --rounds 1")["providers"][1]
    assert native["identical"] or native["agreement_db"] > 40


def test_names_cannot_steer_the_terminal():
    model = parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    model.graph.node[0].name = "\x1b]0;title\x07"
    Path("odd.onnx").write_bytes(model.SerializeToString())
    assert r"\x1b]0;title\x07" in metol("inspect odd.onnx --nodes").stdout


def test_a_package_brings_its_hints_and_the_settings_apply(home):
    folder = Path("twin")
    folder.mkdir()
    for stem in ("one", "two"):
        (folder / f"{stem}.onnx").write_bytes(mixed_network())
    manifest = {"id": "twin", "name": "twin", "task": "denoise", "cpu_only": {"one": ["CUDA"]}}
    (folder / "config.json").write_text(json.dumps(manifest))
    assert "choose one with --graph: one, two" in metol("inspect twin").stderr
    assert "cpu_only" in report("inspect twin --graph one --provider cuda")["passed_over"]["cuda"]
    for provider in ("cpu", "native"):
        metol(f"config set provider {provider}")
        assert report("run twin --graph two -i x.npy")["provider"] == provider


def test_bench_compares_profiles_and_traces():
    found = report("bench mixed.onnx --dim height=8 --dim width=12 --rounds 1 --profile --trace trace.json")
    assert found["shapes"] == {"input": [1, 3, 8, 12]}
    cpu, native = found["providers"][:2]
    assert (cpu["ran_on"], cpu["speed"], cpu["identical"]) == ("cpu", 1, True)
    assert native["ran_on"] == "native" and native["agreement_db"] > 90
    assert native["speed"] == cpu["seconds"] / native["seconds"]
    assert "LogSoftmax" in [timing["operator"] for timing in native["profile"]]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["name"] for event in events if event["ph"] == "M"][:2] == ["cpu", "native"]
    assert "the slowest" in metol("bench mixed.onnx -i x.npy --rounds 1 --profile --provider cpu").stdout


@pytest.mark.slow
def test_providers_lists_them_all_with_what_to_install():
    states = {row["name"]: row for row in report("providers")["providers"]}
    assert {*states, "auto"} == set(PROVIDER_NAMES)
    assert states["native"]["state"] == states["cpu"]["state"] == "works"
    assert states["nnapi"]["state"] == "other system"
    assert "To get cann:" in metol("providers").stdout
