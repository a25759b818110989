"""Runs ONNX's backend node cases on bare ONNX Runtime and on a native session, and lists the failures by cause.

python -m benchmarks.conformance [--provider NAME]
"""

import argparse
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import metol
from metol.base.libraries import import_onnxruntime

_CAUSES = {
    "an operator set or IR version newer than ONNX Runtime's": r"(?i)opset|IR version",
    "no ONNX Runtime kernel for the operator and type": r"find (an implementation|kernel)|is not a registered",
    "a result outside the case's tolerance": r"^differs",
}


def node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def on_bare_onnxruntime(model):
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def on_metol(provider, context, delegates=None, **options):
    """The delegates that run any of its nodes are added to the set `delegates`."""

    def load(model):
        session = metol.Session(model, provider, context=context)

        def run(feeds):
            results = list(session.run(feeds, **options).values())
            if delegates is not None:
                delegates.update(_delegates_of(session, feeds))
            return results

        return run

    return load


def _delegates_of(session, feeds):
    """A graph that was folded into constants has only nodes that hand them out."""
    steps = []
    session.run(feeds, after=steps.append)
    return {step.delegate for step in steps if step.inputs}


def failure(case, load):
    """Why the case fails on this runtime, or None."""
    names = [value.name for value in case.model.graph.input]
    try:
        run = load(case.model.SerializeToString())
        for inputs, outputs in case.data_sets:
            results = run(dict(zip(names, map(_as_feed, inputs), strict=False)))
            if not _matches(list(results), [_as_feed(output) for output in outputs], case):
                return "differs from the expected result"
    except Exception as error:
        return f"{error}"
    return None


def _as_feed(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_as_feed(item) for item in value]
    return None if value is None else np.asarray(value)


def _matches(result, expected, case):
    if isinstance(expected, list):
        is_alike = isinstance(result, list) and len(result) == len(expected)
        return is_alike and all(_matches(*pair, case) for pair in zip(result, expected, strict=True))
    if expected is None or not isinstance(result, np.ndarray):
        return result is expected
    if expected.dtype.kind in "OU":
        return np.array_equal(result, expected)
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        return False
    return np.allclose(result.astype(float), expected.astype(float), case.rtol, case.atol, equal_nan=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--provider", default="native")
    provider = parser.parse_args().provider
    cases, ran_on = node_cases(), defaultdict(set)
    with metol.Context(threads=1) as context:
        ours = {case.name: failure(case, on_metol(provider, context, ran_on[case.name])) for case in cases}
    theirs = {case.name: failure(case, on_bare_onnxruntime) for case in cases}
    print(f"{len(cases)} cases")
    print(f"{list(theirs.values()).count(None)} pass on bare ONNX Runtime {import_onnxruntime().__version__}")
    print(f"{list(ours.values()).count(None)} pass on {provider}")
    passed = [ran_on[name] for name, why in ours.items() if why is None]
    wholly, partly = passed.count({"native"}), sum("native" in delegates for delegates in passed)
    print(f"{wholly:5} of them on our own kernels alone")
    print(f"{partly - wholly:5} on ours and ONNX Runtime's")
    print(f"{len(passed) - partly:5} without ours")
    by_cause = defaultdict(list)
    for name, why in ours.items():
        if why and not theirs[name]:
            print(f"only we fail {name}: {why}")
        elif why:
            causes = (cause for cause, pattern in _CAUSES.items() if re.search(pattern, why))
            by_cause[next(causes, "another refusal")].append(name)
    for cause, names in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        families = sorted({name.split("_")[1] for name in names})
        print(f"{len(names):5} fail on both: {cause}\n      {', '.join(families)}")


if __name__ == "__main__":
    main()
