"""Kernels leave a core to each piece of side work, and give the same results."""

from contextlib import ExitStack
from unittest.mock import Mock

import numpy as np
import pytest

from metol.base import side_work as lending
from metol.cpu.pool import ThreadPool
from tests.cpu.checks import build, compile_program
from tests.cpu.test_threads import results, u_net


@pytest.mark.parametrize(("cores", "jobs", "started"), [(4, 0, 4), (2, 0, 4), (4, 1, 3), (2, 2, 1), (16, 2, 4)])
def test_threads_give_way_only_where_cores_are_short(monkeypatch, cores, jobs, started):
    monkeypatch.setattr(lending, "usable_core_count", lambda: cores)
    with ExitStack() as stack:
        for _ in range(jobs):
            stack.enter_context(lending.side_work())
        assert lending.threads_to_start(4) == started
    assert lending.threads_to_start(4) == 4


def test_the_caller_works_alone_beside_a_decoder_on_two_cores(monkeypatch):
    monkeypatch.setattr(lending, "usable_core_count", lambda: 2)
    model, feeds = build(u_net, (1, 3, 64, 600))
    program, pool = compile_program(model, feeds), ThreadPool(2)
    pool._helpers.submit = submit = Mock(wraps=pool._helpers.submit)
    with lending.side_work():
        alone = results(program, feeds, pool)
    assert not submit.called
    assert np.array_equal(alone, results(program, feeds, pool)) and submit.called
