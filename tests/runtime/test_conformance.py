import pytest

import metol
from benchmarks.conformance import failure, node_cases, on_bare_onnxruntime, on_metol


@pytest.mark.slow
def test_native_passes_every_onnx_node_case_that_onnxruntime_passes():
    cases = [case for case in node_cases() if failure(case, on_bare_onnxruntime) is None]
    assert len(cases) > 1000
    with metol.Context(threads=1) as context:
        ran_on = {case.name: set() for case in cases}
        verdicts = {case.name: failure(case, on_metol("native", context, ran_on[case.name])) for case in cases}
    assert {name: why for name, why in verdicts.items() if why} == {}
    assert ran_on["test_softmax_example"] == {"native"} and ran_on["test_lstm_defaults"] == {"cpu"}
    assert list(ran_on.values()).count({"native"}) > 250
