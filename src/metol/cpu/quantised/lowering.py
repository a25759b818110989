"""Lowers a quantised program to kernels and their words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from metol.cpu.quantised.executable import ArenaPlace, Boundary, QuantisedExecutable, QuantisedStep
from metol.cpu.quantised.memory import QuantisedLayout, arena_offsets, layouts_of, shared_arena_offsets
from metol.cpu.quantised.selection import KernelChoice, Selector
from metol.cpu.quantised.signature import QuantisedWord, StreamWord
from metol.cpu.target import Target
from metol.program.quantised.fusion import fuse, without_dead_layers
from metol.program.quantised.layers import QuantisedLayer, QuantisedProgram
from metol.program.quantised.views import QuantisedTensor


def lower(program: QuantisedProgram, target: Target, fuses: bool = True) -> QuantisedExecutable:
    program = without_dead_layers(program)
    layers = (fuse(program) if fuses else program).layers
    linker = _Linker(program, layers, layouts := layouts_of(layers, target))
    steps = []
    for layer in layers:
        choice = Selector(layer, layouts, target).choose()
        steps.append(QuantisedStep(layer.name, choice.kernel, len(linker.words), choice.tiling.tiles, choice.cycles))
        linker.add(choice)
    words, word_buffers = np.array(linker.words, np.int64).T.copy()
    counts = len(program.inputs), len(program.outputs)
    return QuantisedExecutable(target, steps, words, word_buffers, linker.buffers, *counts)


class _Linker:
    def __init__(
        self, program: QuantisedProgram, layers: list[QuantisedLayer], layouts: dict[QuantisedTensor, QuantisedLayout]
    ) -> None:
        self._layouts, boundary = layouts, [*program.inputs, *program.outputs]
        self._alone, self._shared = arena_offsets(layers, layouts), shared_arena_offsets(layers, layouts)
        self.buffers: list[Boundary | ArenaPlace | NDArray[Any] | None] = [None]
        self.buffers += [Boundary(tensor.kind, tensor.shape) for tensor in boundary]
        self._numbers = {tensor: number for number, tensor in enumerate(boundary, 1)}
        self.words: list[tuple[int, int]] = []

    def add(self, choice: KernelChoice) -> None:
        output, run = choice.views[0].tensor, choice.tiling.run
        layout = self._layouts[output]
        # Its first writer fills a tensor's borders. Their table counts from where that one's view starts.
        borders = layout.borders[: 0 if output in self._numbers else None] - [layout.start(choice.views[0]), 0]
        fill = np.full(4, (output.fill or 0) - layout.offset * (output.fill is not None)).astype(layout.type)
        head = {
            QuantisedWord.RUNS: (len(choice.tiling.table), 0),
            QuantisedWord.RUN_TABLE: self._constant(choice.tiling.table),
            QuantisedWord.TILES: (run.tiles, 0),
            QuantisedWord.STEP: (run.block, 0),
            QuantisedWord.LAST: (run.size - run.block, 0),
            QuantisedWord.NUMBERS: self._constant(choice.numbers),
            QuantisedWord.TAPS: (len(choice.taps), 0),
            QuantisedWord.TAP_TABLE: self._constant(choice.taps),
            QuantisedWord.BORDERS: (len(borders), 0),
            QuantisedWord.BORDER_TABLE: self._constant(borders),
            QuantisedWord.BORDER_BITS: (int(fill.view(np.uint32)[0]), 0),
        }
        self.words += [head[QuantisedWord(word)] for word in range(QuantisedWord.STREAMS)]
        addresses = [(self._layouts[view.tensor].start(view), self._buffer(view.tensor)) for view in choice.views]
        for index, address in enumerate(
            addresses + ([] if choice.weights is None else [self._constant(choice.weights)])
        ):
            stream = {
                StreamWord.ADDRESS: address,
                StreamWord.RUN_STRIDE: (run.strides[index], 0),
                StreamWord.PIXEL_STRIDE: (choice.pixel.strides[index], 0),
                StreamWord.CHANNEL_STRIDE: (choice.channel.strides[index], 0),
            }
            self.words += [stream[word] for word in StreamWord]

    def _constant(self, values: NDArray[Any]) -> tuple[int, int]:
        if not values.size:
            return 0, 0
        self.buffers.append(np.ascontiguousarray(values).reshape(-1).view(np.float32))
        return 0, len(self.buffers) - 1

    def _buffer(self, tensor: QuantisedTensor) -> int:
        if tensor not in self._numbers:
            if tensor.values is None:
                self.buffers.append(
                    ArenaPlace((self._alone[tensor], self._shared[tensor]), self._layouts[tensor].bytes)
                )
            else:
                self._constant(tensor.values)
            self._numbers[tensor] = len(self.buffers) - 1
        return self._numbers[tensor]
