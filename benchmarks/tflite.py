"""Load time, run time and agreement of TFLite models, against LiteRT: `python -m benchmarks.tflite`."""

import argparse
from functools import partial

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import metol
from benchmarks.measure import DATA, interleaved
from metol.runtime.agreement import signal_to_error

FLOAT_MODELS = [
    "face_detection_short_range",
    "face_detection_full_range_sparse",
    "selfie_segmentation",
    "pretrainedResnet",
]
QUANTISED_MODELS = ["pretrainedResnet_quant", "kws_ref_model", "mobilenet_v1_0.25_128_quant", "kws_ref_model_float32"]
_SAMPLES = 8
_RUNS_IN_A_ROW = 20


def sample_input(details, seed):
    random, dtype = np.random.default_rng(seed), details["dtype"]
    if dtype == np.float32:
        return random.random(details["shape"], dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, details["shape"], dtype)


def litert(path, threads, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    results = [details["index"] for details in interpreter.get_output_details()]

    def run(feed):
        interpreter.set_tensor(source, feed)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return run


def ours(path, threads):
    session = metol.Session(path, threads=threads)
    name = session.inputs[0].name
    return lambda feed: list(session.run({name: feed}).values())


def agreement(path, runners, feeds):
    def outputs(run):
        return np.concatenate([array.ravel() for feed in feeds for array in run(feed)]).astype(np.float64)

    mine, optimised = outputs(runners["Metol"]), outputs(runners["LiteRT"])
    if path.stem in FLOAT_MODELS:
        return f"{signal_to_error(mine, optimised):.0f} dB"
    reference = outputs(litert(path, 1, OpResolverType.BUILTIN_REF))
    pairs = ((mine, optimised), (mine, reference), (optimised, reference))
    return " / ".join(f"{np.abs(first - second).max():.2g}" for first, second in pairs)


def measure(path, threads):
    feeds = [sample_input(Interpreter(str(path)).get_input_details()[0], seed) for seed in range(_SAMPLES)]
    loaders = {"Metol": ours, "LiteRT": litert}

    def first_result(load):
        load(path, threads)(feeds[0])

    def several_runs(run):
        for _ in range(_RUNS_IN_A_ROW):
            run(feeds[0])

    loading = interleaved({name: partial(first_result, load) for name, load in loaders.items()}, rounds=7)
    runners = {name: load(path, threads) for name, load in loaders.items()}
    running = interleaved({name: partial(several_runs, run) for name, run in runners.items()}, rounds=25)
    times = [f"{1e3 * loading[name]:.1f}" for name in loaders] + [
        f"{1e3 * running[name] / _RUNS_IN_A_ROW:.3f}" for name in loaders
    ]
    return [path.stem, *times, f"{running['Metol'] / running['LiteRT']:.2f}×", agreement(path, runners, feeds)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    print(
        "Times in ms. Loads are warm, with the first run and no imports. Agreement of quantised models is the largest"
    )
    print("difference: Metol to XNNPACK / Metol to LiteRT's reference kernels / XNNPACK to the reference kernels.\n")
    print("| Model | Load, Metol | Load, LiteRT | Run, Metol | Run, LiteRT | Run time ratio | Agreement |")
    print("|---" * 7 + "|")
    for name in FLOAT_MODELS + QUANTISED_MODELS:
        print(f"| {' | '.join(measure(DATA / f'tflite/{name}.tflite', threads))} |")


if __name__ == "__main__":
    main()
