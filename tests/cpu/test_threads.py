"""Threads that wait only for their neighbours' strips must give what one thread gives."""

from concurrent.futures import Future

import numpy as np
import pytest

from metol.cpu import strips, workspace
from metol.cpu.codegen.signature import CommandWord
from metol.cpu.kernels import kernel
from metol.cpu.pool import ThreadPool
from metol.runtime.delegates.native.runner import NativeRunner
from tests.cpu.checks import build, compile_program
from tests.cpu.random_graphs import random_graph


@pytest.fixture(autouse=True)
def narrow_strips(monkeypatch):
    monkeypatch.setattr(strips, "_BLOCKS_PER_HALF", 1)
    monkeypatch.setattr(kernel, "_BLOCKS_PER_STRIP", 1)


def pool_of_one(threads, working):
    """Only one of its threads works. That one runs as far ahead of the others' strips as the rules let it."""
    pool, submitted = ThreadPool(threads), []

    def submit(work, *arguments):
        if len(submitted) % (threads - 1) == working - 1:
            work(*arguments)
        submitted.append(work)
        return Future()

    pool._helpers.submit = submit
    return pool


def results(program, feeds, pool):
    return NativeRunner(program, [feeds["input"].shape], pool)([feeds["input"]])


def differing_orders(model, feeds):
    program = compile_program(model, feeds)
    expected = results(program, feeds, ThreadPool(1))
    return [
        (threads, working)
        for threads in (2, 3, 6)
        for working in range(threads)
        if not all(map(np.array_equal, results(program, feeds, pool_of_one(threads, working)), expected))
    ]


def u_net(net, x):
    skip = net.conv(net.conv(x, 3, 16), 16, 16)
    inner = net.up_conv(net.conv(net.conv(net.max_pool(skip), 16, 16), 16, 16), 16, 16)
    return net.conv(net.conv(net.node("Add", skip, inner), 16, 16), 16, 3)


def shifted(net, x):
    """Every column comes from far to its left, and then from far to its right."""
    for left, right in ((200, 0), (0, 200)):
        amounts = net.constant([0, 0, 0, left, 0, 0, 0, right], np.int64)
        padded = net.node("Pad", net.conv(x, 3, 3), amounts, mode="edge")
        span = (net.constant([value], np.int64) for value in (right, right + 600, 3))
        x = net.node("Slice", padded, *span)
    return net.conv(x, 3, 3)


def centred(net, x):
    features = net.conv(x, 3, 8)
    return net.conv(net.node("Sub", features, net.node("ReduceMean", features, net.constant([2, 3], np.int64))), 8, 3)


@pytest.mark.parametrize("body", [u_net, shifted, centred])
def test_any_thread_may_run_ahead(body):
    assert differing_orders(*build(body, (1, 3, 24, 600))) == []


@pytest.mark.parametrize("seed", range(8))
def test_any_thread_may_run_ahead_in_a_random_graph(seed):
    assert differing_orders(*random_graph(seed)) == []


def test_these_orders_do_expose_a_missing_wait(monkeypatch):
    monkeypatch.setattr(workspace, "strips_of", lambda *step: strips.strips_of(*step)._replace(is_near=True))
    assert differing_orders(*build(shifted, (1, 3, 24, 600)))


def test_a_local_network_waits_only_for_neighbours():
    model, feeds = build(u_net, (1, 3, 24, 600))
    runner = NativeRunner(compile_program(model, feeds), [feeds["input"].shape], ThreadPool(4))
    with runner.engine._workspace() as memory:
        assert set(memory.commands[:, CommandWord.MARGIN]) == {1}
        assert memory.commands[:, CommandWord.STRIPS].max() == 8


def test_a_pixel_rounds_alike_wherever_its_task_ends():
    """The product's blocks of 6 pixels cut the chain's tasks, and the depthwise blocks have 8."""

    def body(net, x):
        parts = net.conv(x, 3, 3, group=3), x
        scaled = (net.node("Mul", part, net.constant(net.random.normal(size=(3, 1, 1)))) for part in parts)
        return net.conv(net.node("Add", *scaled), 3, 64, size=1)

    assert differing_orders(*build(body, (1, 3, 67, 301))) == []
