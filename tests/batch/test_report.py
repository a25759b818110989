from pathlib import Path
from types import SimpleNamespace

import pytest

from metol.batch import report
from metol.batch.report import Outcome, Tracker
from metol.errors import Cancelled


def test_time_left_follows_the_pace_without_the_first_wait_or_the_failures(monkeypatch):
    clock, moments = SimpleNamespace(now=0), []
    monkeypatch.setattr(report, "time", SimpleNamespace(monotonic=lambda: clock.now))
    tracker = Tracker(moments.append)
    tracker.start(10)
    clock.now = 60
    tracker.advance(Path("a"), 0.25)
    assert moments[-1].seconds_left is None
    clock.now += 3
    tracker.finish(Outcome(Path("a"), "done"))
    assert moments[-1].seconds_left == pytest.approx(9 * 4)
    tracker.finish(Outcome(Path("b"), "failed"))
    assert moments[-1].seconds_left == pytest.approx(8 * 4)


def test_a_broken_callback_stops_the_batch_rather_than_failing_a_photo():
    with pytest.raises(Cancelled, match="ZeroDivisionError"):
        Tracker(lambda moment: 1 / 0).advance(Path("a"), 0.5)
