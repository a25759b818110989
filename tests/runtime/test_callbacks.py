import json

import numpy as np
import pytest

import metol
from tests.runtime.helpers import CHAIN, Scripted, assert_same, bare, chain_answer, mixed_network, noise, session_with

X = noise(2, 4)


def test_each_partition_is_announced_before_and_after():
    events = []
    session_with(CHAIN, Scripted("Neg")).run(
        {"x": X},
        before=lambda step: events.append((step.name, step.operator, step.delegate, *step.inputs, *step.outputs)),
        after=lambda step: events.append((step.name, *step.outputs)),
    )
    assert events == [
        ("partition 1", "Partition", "cpu", "x"),
        ("partition 1", "b"),
        ("Y", "Neg", "scripted", "b"),
        ("Y", "y"),
    ]


@pytest.mark.parametrize("provider", ["cpu", "native"])
def test_each_node_shows_its_own_unfused_tensors(provider):
    model, feeds = mixed_network(), {"input": noise(1, 3, 6, 7)}
    session = metol.Session(model, provider)
    steps = []
    assert_same(session.run(feeds, after=steps.append, per_node=True), bare(model, feeds))
    assert [step.operator for step in steps] == ["Conv", "Relu", "LogSoftmax", "Conv"]
    assert [step.delegate for step in steps] == [provider, provider, "cpu", provider]
    (convolved,), (taken,), (rectified,) = (
        steps[0].outputs.values(),
        steps[1].inputs.values(),
        steps[1].outputs.values(),
    )
    assert convolved.min() < 0
    np.testing.assert_array_equal(taken, convolved)
    np.testing.assert_array_equal(rectified, np.maximum(convolved, 0))


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("no", [False, np.False_])
def test_returning_false_cancels(when, no):
    session = metol.Session(CHAIN, "cpu")
    seen = []

    def callback(step):
        seen.append(step.name)
        return no if step.operator == "Relu" else None

    with pytest.raises(metol.Cancelled, match=f"{when} 'B'"):
        session.run({"x": X}, per_node=True, **{when: callback})
    assert seen == ["A", "B"]
    assert_same(session.run({"x": X}), {"y": chain_answer(X)})


def test_a_callback_cannot_spoil_tensors_and_its_own_error_goes_up():
    with pytest.raises(ValueError, match="read-only"):
        metol.Session(CHAIN, "cpu").run({"x": X}, after=lambda step: step.outputs["y"].fill(0))


def test_a_callback_may_run_the_same_session():
    session = metol.Session(mixed_network(), "native")
    inner = []
    session.run(
        {"input": noise(1, 3, 4, 4)}, before=lambda step: inner.append(session.run({"input": noise(1, 3, 5, 5)}))
    )
    assert [results["output"].shape for results in inner] == [(1, 3, 5, 5)] * 3


def test_the_profile_has_each_kernel_under_its_partition():
    profile = metol.Session(mixed_network(), "native").profile({"input": noise(1, 3, 32, 32)})
    assert {timing.delegate for timing in profile.timings} == {"native", "cpu"}
    assert profile.timings[0].partition != profile.timings[-1].partition
    assert [timing.delegate for timing in profile.timings if timing.operator == "LogSoftmax"] == ["cpu"]
    events = json.loads(json.dumps(profile.chrome_trace()))["traceEvents"]
    partitions = [event for event in events if event["cat"] == "partition"]
    assert len(partitions) == 3
    assert len(events) == 3 + len(profile.timings)
    assert partitions[-1]["ts"] + partitions[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_a_delegate_without_a_profiler_is_timed_as_a_whole():
    timings = session_with(CHAIN, Scripted("Add", "Relu")).profile({"x": X}).timings
    assert [(timing.name, timing.delegate) for timing in timings] == [("partition 1", "scripted"), ("Y", "cpu")]
