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
    """Pieces of `floats` that lie `step` apart, for the second-level cache or the first."""

    start: Floats
    pieces: int
    step: int = LINE_FLOATS
    floats: int = LINE_FLOATS
    first_level: bool = False

    @staticmethod
    def of_run(start: Floats, floats: int, first_level: bool = False) -> Fetch:
        return Fetch(start, -(-floats // LINE_FLOATS), first_level=first_level)


def share_of(fetches: Iterable[Fetch], turn: Int, turns: int) -> list[Fetch]:
    """What falls to one turn of a loop. Spare turns ask for the last share again."""
    shares = []
    for fetch in fetches:
        pieces = -(-fetch.pieces // turns)
        first = (turn * pieces).at_most(fetch.pieces - pieces) if fetch.pieces % turns else turn * pieces
        shares.append(fetch._replace(start=fetch.start + first * fetch.step, pieces=pieces))
    return shares


def prefetch_part(fetches: Sequence[Fetch], part: int, parts: int) -> None:
    """Emit what falls to one part of an unrolled body."""
    lines = [
        (fetch, piece * fetch.step + line)
        for fetch in fetches
        for piece in range(fetch.pieces)
        for line in range(0, fetch.floats, LINE_FLOATS)
    ]
    for fetch, offset in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
        (fetch.start + offset).prefetch(first_level=fetch.first_level)
