"""Asks for memory while arithmetic runs.

A processor drops most of a burst of prefetches, so they are spread evenly over a loop's turns and over its body.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from metol.cpu.target import LINE_FLOATS

if TYPE_CHECKING:
    from metol.cpu.codegen.values import Floats, Int


class Fetch(NamedTuple):
    """Cache lines that lie `step` floats apart, for the second-level cache or the first."""

    start: Floats
    lines: int
    step: int = LINE_FLOATS
    first_level: bool = False

    @staticmethod
    def of_run(start: Floats, floats: int, first_level: bool = False) -> Fetch:
        return Fetch(start, -(-floats // LINE_FLOATS), first_level=first_level)


def share_of(fetches: Iterable[Fetch], turn: Int, turns: int) -> list[Fetch]:
    """What falls to one turn of a loop. Where there are fewer lines than turns, the last is asked for again."""
    shares = []
    for fetch in fetches:
        lines = -(-fetch.lines // turns)
        start = fetch.start + (turn * lines).at_most(fetch.lines - lines) * fetch.step
        shares.append(fetch._replace(start=start, lines=lines))
    return shares


def prefetch_part(fetches: Sequence[Fetch], part: int, parts: int) -> None:
    """Emit what falls to one part of an unrolled body."""
    lines = [(fetch, line) for fetch in fetches for line in range(fetch.lines)]
    for fetch, line in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
        (fetch.start + line * fetch.step).prefetch(first_level=fetch.first_level)
