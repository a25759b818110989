import pytest

import metol
from benchmarks.conformance import failure, node_cases, on_bare_onnxruntime, on_metol


@pytest.mark.slow
def test_native_passes_every_onnx_node_case_that_onnxruntime_passes():
    cases = [case for case in node_cases() if failure(case, on_bare_onnxruntime) is None]
    assert len(cases) > 1000
    with metol.Context(threads=1) as context:
        failures = {case.name: why for case in cases if (why := failure(case, on_metol("native", context)))}
    assert failures == {}
