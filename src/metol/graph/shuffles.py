"""Pixel shuffles as a reshape and a transposition."""

from collections.abc import Sequence


def split_and_order(
    operator: str, shape: Sequence[int], side: int, by_channel: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The six axes into which DepthToSpace or SpaceToDepth splits its input, and their order in the result."""
    batch, channels, height, width = shape
    if operator == "SpaceToDepth":
        split = batch, channels, height // side, side, width // side, side
        return split, (0, 1, 3, 5, 2, 4) if by_channel else (0, 3, 5, 1, 2, 4)
    if by_channel:
        return (batch, channels // side**2, side, side, height, width), (0, 1, 4, 2, 5, 3)
    return (batch, side, side, channels // side**2, height, width), (0, 3, 4, 1, 5, 2)
