"""JPEG XL's entropy-coded streams: numbers whose code depends on a context, with copies of earlier runs."""

from typing import NamedTuple

from metol.imaging.containers.jpegxl.bits import Bits, require
from metol.imaging.containers.jpegxl.codes import ANS_BITS, alias_table, read_frequencies, read_prefix_code

_LAST_STATE = 0x130000
_WINDOW = 1 << 20


class _Split(NamedTuple):
    """Symbols under 2**`plain` are numbers. The others hold a number's length, and its highest and lowest bits."""

    plain: int
    high: int
    low: int

    def number(self, symbol: int, bits: Bits) -> int:
        if symbol < 1 << self.plain:
            return symbol
        held = self.high + self.low
        middle = self.plain - held + (symbol - (1 << self.plain) >> held)
        require(middle < 32, "a coded number")
        top = symbol >> self.low & (1 << self.high) - 1 | 1 << self.high
        return (top << middle | bits.read(middle)) << self.low | symbol & (1 << self.low) - 1


def _read_split(bits: Bits, alphabet_bits: int) -> _Split:
    plain = bits.read(alphabet_bits.bit_length())
    if plain == alphabet_bits:
        return _Split(plain, 0, 0)
    high = bits.read(plain.bit_length())
    low = bits.read((plain - high).bit_length())
    require(high + low <= plain, "a coded number")
    return _Split(plain, high, low)


class EntropyStream:
    def __init__(self, bits: Bits, contexts: int) -> None:
        self._bits = bits
        self._first_copy_symbol = 1 << 16
        if bits.read():
            self._first_copy_symbol = bits.u32(224, 512, 4096, (8, 15))
            self._shortest_copy = bits.u32(3, 4, (5, 2), (9, 8))
            self._copy_split = _read_split(bits, 8)
            contexts += 1  # For the distances.
        self._clusters = _read_clusters(bits, contexts) if contexts > 1 else [0]
        clusters = range(max(self._clusters) + 1)

        by_prefix = bits.read()
        alphabet_bits = 15 if by_prefix else 5 + bits.read(2)
        self._splits = [_read_split(bits, alphabet_bits) for _ in clusters]
        sizes = [1 + bits.variable(4) for _ in clusters if by_prefix]
        self._codes = [read_prefix_code(bits, size) for size in sizes]
        self._tables = [alias_table(read_frequencies(bits), alphabet_bits) for _ in clusters if not by_prefix]
        self._state = _LAST_STATE if by_prefix else bits.read(32)
        self._numbers: list[int] = []
        self._to_copy = self._distance = 0

    def read(self, context: int) -> int:
        if not self._to_copy:
            cluster = self._clusters[context]
            if (symbol := self._symbol(cluster)) < self._first_copy_symbol:
                self._numbers.append(self._splits[cluster].number(symbol, self._bits))
                return self._numbers[-1]
            self._to_copy = self._shortest_copy + self._copy_split.number(symbol - self._first_copy_symbol, self._bits)
            distance = 1 + self._splits[self._clusters[-1]].number(self._symbol(self._clusters[-1]), self._bits)
            self._distance = min(distance, len(self._numbers), _WINDOW)
        self._to_copy -= 1
        self._numbers.append(self._numbers[-self._distance] if self._distance else 0)
        return self._numbers[-1]

    def finish(self) -> None:
        require(self._state == _LAST_STATE, "a checksum")

    def _symbol(self, cluster: int) -> int:
        if self._codes:
            return self._codes[cluster].read(self._bits)
        symbol, count, place = self._tables[cluster][self._state & (1 << ANS_BITS) - 1]
        self._state = count * (self._state >> ANS_BITS) + place
        if self._state < 1 << 16:
            self._state = self._state << 16 | self._bits.read(16)
        return symbol


def _read_clusters(bits: Bits, contexts: int) -> list[int]:
    """Which code each context uses."""
    if bits.read():
        width = bits.read(2)
        return [bits.read(width) for _ in range(contexts)]
    moves_to_front = bits.read()
    require(contexts > 2 or not bits.peek(1), "a context map")  # Maps of maps would have no end.
    stream = EntropyStream(bits, 1)
    clusters = [stream.read(0) for _ in range(contexts)]
    stream.finish()
    require(max(clusters) < contexts, "a context map")
    if moves_to_front:
        order = list(range(contexts))
        for index, place in enumerate(clusters):
            order.insert(0, order.pop(place))
            clusters[index] = order[0]
    return clusters
