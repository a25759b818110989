"""Generates the code that all quantised kernels share: the loop over a task's tiles, borders, and the formula."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from metol.cpu.codegen.builder import Function
from metol.cpu.codegen.functions import FUNCTIONS, exp_of_negative
from metol.cpu.codegen.values import Floats, Int, Vector, Words
from metol.cpu.quantised.lanes import Bytes, Elements, joined, narrowed, transposed
from metol.cpu.quantised.signature import BORDER_BYTES, ROUNDER, QuantisedWord, StreamWord, TileSignature

_FIRST_WHOLE = 2.0**23  # from here on, every float is an integer


def _round(value: Vector) -> Vector:
    size = value.intrinsic("fabs")
    rounded = size + _FIRST_WHOLE - _FIRST_WHOLE
    return (size < _FIRST_WHOLE).choose((value < 0.0).choose(-rounded, rounded), value)


_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **FUNCTIONS,
    "exp_of_negative": exp_of_negative,
    "round": _round,
    "sign": lambda value: (value > 0.0).choose(value.filled(1), (value < 0.0).choose(-1.0, value)),
    # A NaN gives the lowest code.
    "code": lambda value, low, high, shift: low.at_least(value).at_most(high) + ROUNDER - shift,
}


class TileResult(NamedTuple):
    """Up to a vector of channels of one pixel."""

    pixel: int
    channel: int
    width: int
    value: Vector | None = None


class Tile(Function):
    """Has the arguments that the dispatcher gives every kernel."""

    def __init__(self, name: str, kernel: TileSignature) -> None:
        super().__init__(name, (Words, Int, Int, Int, Int, Floats), kernel.target.lanes)
        self._kernel, self._accesses = kernel, kernel.streams
        self._words: Words = self.parameters[0]
        self._numbers = self._words.floats(QuantisedWord.NUMBERS)
        self._stream_words = [
            [self._words.integer(QuantisedWord.STREAMS + index * len(StreamWord) + word) for word in StreamWord]
            for index in range(len(self._accesses))
        ]
        self._starts = [
            Bytes(self.builder, self._words.floats(QuantisedWord.STREAMS + index * len(StreamWord)).raw)
            for index in range(len(self._accesses))
        ]
        self._addresses: list[Bytes] = []
        self.tap_count, self.taps = self._words.integer(QuantisedWord.TAPS), self._words.words(QuantisedWord.TAP_TABLE)

    @property
    def sources(self) -> list[Bytes]:
        """Where the operation's streams start, for the tile at hand."""
        return self._addresses[1 + len(self._kernel.operands) :]

    def fill_borders(self) -> None:
        table = self._words.words(QuantisedWord.BORDER_TABLE)
        bits = Floats(self.builder, (self._words + QuantisedWord.BORDER_BITS).raw)
        piece = joined([Elements(self.builder, bits.broadcast(self.lanes).raw)] * (BORDER_BYTES // 4 // self.lanes))
        with self.loop(*self._share(self._words.integer(QuantisedWord.BORDERS))) as index:
            start, length = self._starts[0] + table.integer(index * 2), table.integer(index * 2 + 1)
            with self.loop(0, length, BORDER_BYTES) as offset:
                (start + offset.at_most(length - BORDER_BYTES)).store(piece)

    @contextmanager
    def each(self) -> Iterator[None]:
        """Loop over this task's tiles."""
        tiles, step, last = (
            self._words.integer(word) for word in (QuantisedWord.TILES, QuantisedWord.STEP, QuantisedWord.LAST)
        )
        first, stop = self._share(self._words.integer(QuantisedWord.RUNS) * tiles)
        table = self._words.words(QuantisedWord.RUN_TABLE)
        with self.loop(first // tiles, (stop + tiles - 1) // tiles) as run:
            offsets = table + run * len(self._starts)
            starts = [start + offsets.integer(index) for index, start in enumerate(self._starts)]
            with self.loop((first - run * tiles).at_least(0), (stop - run * tiles).at_most(tiles)) as index:
                position = (index * step).at_most(last)
                strides = [words[StreamWord.RUN_STRIDE] for words in self._stream_words]
                self._addresses = [start + position * stride for start, stride in zip(starts, strides, strict=True)]
                yield

    def _share(self, total: Int) -> tuple[Int, Int]:
        task, tasks = self.parameters[3:5]
        return total * task // tasks, total * (task + 1) // tasks

    def finish_results(self, results: Sequence[TileResult], first_channel: Int | int = 0) -> None:
        """Apply the formula to each, and store it. Their channels count from `first_channel`."""
        starts = [
            address + self.integer(first_channel) * self._stride(index, StreamWord.CHANNEL_STRIDE)
            for index, address in enumerate(self._addresses[: 1 + len(self._kernel.operands)])
        ]
        loaded: dict[tuple[Any, ...], Vector] = {}

        def operand(result: TileResult) -> Callable[[int], Vector]:
            return lambda index: self._operand(1 + index, starts[1 + index], result, loaded)

        for first in range(0, len(results), 4):
            group = results[first : first + 4]
            values = self._stored([self._evaluate(result.value, operand(result), loaded) for result in group])
            spans: list[tuple[TileResult, list[int]]] = []
            for place, result in enumerate(group):
                lanes = list(range(place * self.lanes, place * self.lanes + result.width))
                if spans and self._distance(spans[-1][0], result) == len(spans[-1][1]):
                    spans[-1][1].extend(lanes)
                else:
                    spans.append((result, lanes))
            for result, lanes in spans:
                self._at(0, starts[0], result.pixel, result.channel).store(values.pick(lanes))

    def finish_interleaved(self) -> None:
        """For so few channels that each vector takes several of the output's pixels, which have no gaps."""
        pixels, channels = self._kernel.pixels, self._kernel.channels
        blocks, loaded = [], dict[tuple[Any, ...], Vector]()
        for index, access in enumerate(self._kernel.operands, 1):
            start = self._addresses[index]
            if access.pixel_stride == 1 and access.channel_stride is None:
                planes = [self._at(index, start, 0, channel).load(access.type, pixels) for channel in range(channels)]
                block, strides = (
                    joined([Elements(self.builder, each.floats(pixels).raw) for each in planes]),
                    (1, pixels),
                )
            else:
                strides = access.pixel_stride or 0, access.channel_stride or 0
                block = start.load(access.type, (pixels - 1) * strides[0] + (channels - 1) * strides[1] + 1)
            blocks.append(block.pick([x * strides[0] + c * strides[1] for x in range(pixels) for c in range(channels)]))

        def operand(first: int) -> Callable[[int], Vector]:
            return lambda index: blocks[index].part(first, self.lanes).floats(self.lanes)

        vectors = [self._evaluate(None, operand(first), loaded) for first in range(0, pixels * channels, self.lanes)]
        for first in range(0, len(vectors), 4):
            count = min(4 * self.lanes, pixels * channels - first * self.lanes)
            address = self._addresses[0] + first * self.lanes * self._kernel.output.size
            address.store(self._stored(vectors[first : first + 4]).part(0, count))

    def _stored(self, vectors: list[Vector]) -> Elements:
        """In the output's type."""
        if self._kernel.output.type == "float32":
            return joined([Elements(self.builder, vector.raw) for vector in vectors])
        zero = (self._numbers + self._kernel.formula[-1][2]).broadcast(self.lanes)
        return narrowed(self._kernel.target, self._kernel.output.type, vectors, zero)

    def _evaluate(
        self, result: Vector | None, operand: Callable[[int], Vector], loaded: dict[tuple[Any, ...], Vector]
    ) -> Vector:
        def number(index: int) -> Vector:
            # Loaded once for all the results: LLVM cannot know that the stores leave them alone.
            if ("number", index) not in loaded:
                loaded["number", index] = (self._numbers + index).broadcast(self.lanes)
            return loaded["number", index]

        values: list[Vector] = []
        for name, *arguments in self._kernel.formula:
            if name == "result" and result is not None:
                values.append(result)
            elif name in ("number", "operand"):
                values.append((number if name == "number" else operand)(arguments[0]))
            elif name == "narrow":
                value, (low, high) = values[arguments[0]], arguments[2:]
                value = value if low is None else number(low).at_least(value)
                values.append(value if high is None else value.at_most(number(high)))
            else:
                values.append(_FUNCTIONS[name](*(values[position] for position in arguments)))
        return values[-1]

    def _operand(self, index: int, start: Bytes, result: TileResult, loaded: dict[tuple[Any, ...], Vector]) -> Vector:
        access, channels = self._accesses[index], range(result.channel, result.channel + result.width)
        pixel = 0 if access.pixel_stride == 0 else result.pixel
        key = index, pixel, None if access.channel_stride == 0 else result.channel
        if key in loaded:
            return loaded[key]
        if access.channel_stride == 0:
            single = self._at(index, start, pixel, 0).load(access.type, 1)
            loaded[key] = single.pick([0] * self.lanes).floats(self.lanes)
        elif access.channel_stride == 1:
            loaded[key] = self._at(index, start, pixel, channels[0]).load(access.type, len(channels)).floats(self.lanes)
        elif access.pixel_stride == 1 and 1 < self._kernel.pixels <= self.lanes:
            rows = [self._at(index, start, 0, channel).load(access.type, self._kernel.pixels) for channel in channels]
            columns = transposed([row.floats(self.lanes) for row in rows])
            loaded.update({(index, place, result.channel): column for place, column in enumerate(columns)})
        else:
            singles = [self._at(index, start, pixel, channel).load(access.type, 1) for channel in channels]
            loaded[key] = joined(singles).floats(self.lanes)
        return loaded[key]

    def _distance(self, first: TileResult, second: TileResult) -> int | None:
        """How many values lie between their starts in the output, if that is known by now."""
        stride = 0 if first.pixel == second.pixel else self._kernel.output.pixel_stride
        return None if stride is None else (second.pixel - first.pixel) * stride + second.channel - first.channel

    def _stride(self, index: int, word: StreamWord) -> Int:
        access = self._accesses[index]
        fixed = access.pixel_stride if word == StreamWord.PIXEL_STRIDE else access.channel_stride
        return self._stream_words[index][word] if fixed is None else self.integer(fixed * access.size)

    def _at(self, index: int, start: Bytes, pixel: int, channel: int) -> Bytes:
        access = self._accesses[index]
        if access.pixel_stride is not None and access.channel_stride is not None:
            return start + (pixel * access.pixel_stride + channel * access.channel_stride) * access.size
        across = self._stride(index, StreamWord.PIXEL_STRIDE) * pixel
        return start + (across + self._stride(index, StreamWord.CHANNEL_STRIDE) * channel)
