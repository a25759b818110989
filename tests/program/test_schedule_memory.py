"""A stream's memory must not grow with its height."""

import pytest

from metol.runtime.image_network import ImageNetwork
from metol.store.package import BUILT_IN_FOLDER


@pytest.mark.parametrize(("graph", "width"), [("model_bayer", 3024), ("model_xtrans", 1008)])
def test_a_branch_of_small_images_does_not_hold_up_the_large_ones(graph, width):
    with ImageNetwork(BUILT_IN_FOLDER / f"rawdenoise-metol/{graph}.onnx", name=graph, threads=2) as network:

        def arena_bytes(height):
            with network._session._in_use() as planner:
                plan = planner.plan(tuple(network.geometry.input_shapes((height, width))))
            return plan.partitions[0].runner.engine.arena_bytes

        assert arena_bytes(2048) < 1.1 * arena_bytes(512)
