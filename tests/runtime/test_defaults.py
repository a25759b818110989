"""Inputs that have an initializer."""

import numpy as np
import pytest

import metol
from tests.runtime.helpers import assert_same, bare, noise, parse

TEXT = """g (float[n, 2, 4, 4] x, float[k, 2, 1, 1] w, float gain) => (float[n, k, 4, 4] y) {
    doubled = Add(gain, gain) \n c = Conv(x, w) \n y = Mul(c, doubled) }"""
X = noise(1, 2, 4, 4)


def model_of(ir_version):
    model = parse(TEXT, w=noise(3, 2, 1, 1), gain=np.array(2, np.float32))
    model.ir_version = ir_version
    return model.SerializeToString()


@pytest.mark.parametrize("provider", ["native", "cpu"])
def test_a_feed_overrides_a_default_for_its_own_run(provider):
    model, gain, weights = model_of(10), {"gain": np.array(5, np.float32)}, {"w": noise(5, 2, 1, 1, seed=1)}
    with metol.Session(model, provider, threads=1, dimensions={"n": 1}) as session:
        assert [info.name for info in session.inputs] == ["x"]
        for extra in ({}, gain, weights, gain | weights, {}):
            assert_same(session.run({"x": X, **extra}), bare(model, {"x": X, **extra}))
        with pytest.raises(metol.RunError, match=r"^model: input 'gain' must be float32"):
            session.run({"x": X, "gain": np.array(5)})
    with pytest.raises(metol.RunError, match="closed"):
        session.run({"x": X, **gain})


def test_before_ir_version_4_an_initializer_is_only_a_weight():
    with pytest.raises(metol.RunError, match="no input 'gain'"):
        metol.Session(model_of(3)).run({"x": X, "gain": np.array(5, np.float32)})
