"""Convolution with a large window, as a product of spectra.

A vector's lanes are channels, so a transform is plain arithmetic on whole vectors. A plane is one frequency: the
real parts of all channels, then their imaginary parts. Pixels are real, so half of the frequencies across suffice.
"""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metol.cpu.kernels.product import Blocking
from metol.cpu.kernels.tiled import Tiled

if TYPE_CHECKING:
    from metol.cpu.codegen.call import Call
    from metol.cpu.codegen.values import Condition, Floats, Int, Vector

SIDE = 32
_ACROSS = SIDE // 2 + 1
_FORWARD, _INVERSE = -1, 1
# A tile's spectrum is large, so no more than these stay in the second-level cache together.
_BLOCK_TILES = 8


class _Complex(NamedTuple):
    real: Vector
    imaginary: Vector

    @staticmethod
    def load(place: Floats, gap: int, lanes: int) -> _Complex:
        return _Complex(place.load(lanes), (place + gap).load(lanes))

    def store(self, place: Floats, gap: int) -> None:
        place.store(self.real)
        (place + gap).store(self.imaginary)

    def turned(self, factor: complex) -> _Complex:
        """The product with a number of size 1."""
        real, imaginary = self
        if factor == 1:
            return self
        if abs(factor.real) < 1e-9:
            return _Complex(-imaginary, real) if factor.imag > 0 else _Complex(imaginary, -real)
        return _Complex(real * factor.real - imaginary * factor.imag, real * factor.imag + imaginary * factor.real)


def _transform(values: Sequence[_Complex], sign: int) -> list[_Complex]:
    """The discrete Fourier transform, unscaled, by halving."""
    if len(values) == 1:
        return list(values)
    sums, differences = [], []
    for index, (even, odd) in enumerate(zip(*(_transform(values[start::2], sign) for start in (0, 1)), strict=True)):
        turned = odd.turned(cmath.exp(sign * 2j * cmath.pi * index / len(values)))
        sums.append(_Complex(even.real + turned.real, even.imaginary + turned.imaginary))
        differences.append(_Complex(even.real - turned.real, even.imaginary - turned.imaginary))
    return sums + differences


@dataclass(frozen=True, kw_only=True)
class Fourier(Tiled):
    """For a square window of `SIDE + 1 - tile`, and one source of whole vectors."""

    def pack(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """Each frequency's complex matrix, as a real one of twice the size."""
        taps = weights.transpose(2, 3, 1, 0).astype(np.float64)
        taps = np.pad(taps, ((0, 0), (0, 0), (0, 0), (0, -self.channels % self.target.lanes)))
        spectra = np.fft.rfft2(taps, (SIDE, SIDE), (0, 1)).conj().reshape(self.planes, self.depth, -1) / SIDE**2
        matrices = np.block([[spectra.real, spectra.imag], [-spectra.imag, spectra.real]])
        return self.blocking.pack(matrices.astype(np.float32))

    side = SIDE

    @property
    def planes(self) -> int:
        return SIDE * _ACROSS

    @property
    def plane_shape(self) -> tuple[int, int]:
        return 2 * self.depth, 2 * self.target.padded(self.channels)

    @property
    def blocking(self) -> Blocking:
        usual = super().blocking
        return replace(usual, pixels=min(usual.pixels, _BLOCK_TILES))

    @property
    def tiles_per_fetch(self) -> int:
        return self.blocking.pixels

    def transform_tile(self, call: Call, y: Int, x: Int, planes: Floats, follows: Condition) -> None:
        (source,), floats = self.sources, self.input_floats
        with call.channel_loop(self.depth) as channel:
            with call.loop(0, SIDE) as row:
                pixels = call.source_row(0, y + row - self.padding[0]) + (x - self.padding[1]) * source.stride + channel
                values = [(pixels + column * source.stride).load(call.lanes) for column in range(SIDE)]
                spectrum = _transform([_Complex(value, call.vector(0)) for value in values], _FORWARD)
                for column, value in enumerate(spectrum[:_ACROSS]):
                    value.store(planes + channel + row * (_ACROSS * floats) + column * floats, floats // 2)
            _transform_columns(call, planes + channel, floats, _FORWARD, SIDE)

    def restore_tile(self, call: Call, y: Int, x: Int, planes: Floats) -> None:
        floats = self.output_floats
        with call.channel_loop() as channel:
            _transform_columns(call, planes + channel, floats, _INVERSE, self.tile)
            with call.loop(0, self.tile) as row:
                start = planes + channel + row * (_ACROSS * floats)
                half = [_Complex.load(start + column * floats, floats // 2, call.lanes) for column in range(_ACROSS)]
                mirrored = [_Complex(value.real, -value.imaginary) for value in half[-2:0:-1]]
                values = [value.real for value in _transform(half + mirrored, _INVERSE)[: self.tile]]
                rows = [call.row(y + row, may_overhang=True)]
                with call.block(rows, range(self.tile), x, call.width, (channel, channel + call.lanes)) as (pixels,):
                    call.finish_results(list(zip(pixels, values, strict=True)), channel)


def _transform_columns(call: Call, planes: Floats, floats: int, sign: int, rows_kept: int) -> None:
    with call.loop(0, _ACROSS) as column:
        places = [planes + column * floats + row * _ACROSS * floats for row in range(SIDE)]
        spectrum = _transform([_Complex.load(place, floats // 2, call.lanes) for place in places], sign)
        for place, value in zip(places[:rows_kept], spectrum, strict=False):
            value.store(place, floats // 2)
