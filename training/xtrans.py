"""X-Trans's pattern, and the starting weights that resample it to Bayer's."""

import itertools

import numpy as np
import torch

ROWS = ["GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG"]
CELL = np.array([["RGB".index(colour) for colour in row] for row in ROWS])
BLUR = 2.0


def packed_channel(row: int, column: int) -> int:
    """Return the first of the 16 channels of the 2x2 block that holds this site of the cell."""
    return (row // 2 * 3 + column // 2) * 16


def to_bayer_weights() -> torch.Tensor:
    """Return a 3x3 convolution from packed cells to 16 channels for each 2x2 block.

    Four are the block's sites, each shifted by the local difference between its colour and Bayer's at that place.
    The other twelve are the local mean of each colour at each site.
    """
    colours, weights = np.tile(CELL, (3, 3)), np.zeros((9 * 16, 18, 18), np.float32)
    rows, columns = np.indices(colours.shape) - 6
    for row, column in itertools.product(range(6), repeat=2):
        near = np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * BLUR**2))
        means = np.array([near * (colours == colour) / near[colours == colour].sum() for colour in range(3)])
        first, site = packed_channel(row, column), row % 2 * 2 + column % 2
        weights[first + site] = means[row % 2 + column % 2] - means[CELL[row, column]]
        weights[first + site, 6 + row, 6 + column] += 1
        weights[first + 4 + 3 * site :][:3] = means
    return torch.from_numpy(weights).view(-1, 3, 6, 3, 6).permute(0, 2, 4, 1, 3).reshape(-1, 36, 3, 3)


def from_bayer_weights() -> torch.Tensor:
    """Return a 1x1 convolution that puts each block's first four channels back in their places in the cell.

    The other weights are small but not zero, so that the other twelve channels get a gradient.
    """
    weights = torch.zeros(36, 9 * 16, 1, 1)
    for row, column in itertools.product(range(6), repeat=2):
        first, site = packed_channel(row, column), row % 2 * 2 + column % 2
        weights[row * 6 + column, first + site] = 1
        weights[row * 6 + column, first + 4 + 3 * site + CELL[row, column]] = 0.5
    return weights
