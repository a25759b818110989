"""Merges each elementwise layer into the layer whose output it alone reads."""

from collections import Counter
from dataclasses import replace

from metol.program.quantised.layers import QuantisedLayer, QuantisedProgram
from metol.program.quantised.terms import moved, parts, read, rewritten, views_in
from metol.program.quantised.views import QuantisedTensor, QuantisedView

# Generated code grows with a formula's length.
MOST_TERMS = 48


def without_dead_layers(program: QuantisedProgram) -> QuantisedProgram:
    needed, kept = set(program.outputs), []
    for layer in reversed(program.layers):
        if layer.output.tensor in needed:
            needed.update(layer.reads)
            kept.append(layer)
    return replace(program, layers=kept[::-1])


def fuse(program: QuantisedProgram) -> QuantisedProgram:
    readers = Counter(tensor for layer in program.layers for tensor in layer.reads)
    writers = Counter(layer.output.tensor for layer in program.layers)
    layers: dict[QuantisedLayer, None] = {}
    writer_of: dict[QuantisedTensor, QuantisedLayer] = {}

    def absorb(layer: QuantisedLayer) -> QuantisedLayer | None:
        for tensor in layer.reads:
            producer = writer_of.get(tensor)
            if producer and readers[tensor] == writers[tensor] == 1 and (merged := _merged(producer, layer)):
                readers.subtract([*producer.reads, *layer.reads])
                readers.update(merged.reads)
                del layers[producer]
                return merged
        return None

    for layer in program.layers:
        while layer.operation is None and (merged := absorb(layer)):
            layer = merged
        layers[layer], writer_of[layer.output.tensor] = None, layer
    return replace(program, layers=list(layers))


def _merged(producer: QuantisedLayer, consumer: QuantisedLayer) -> QuantisedLayer | None:
    tensor = producer.output.tensor
    first, *others = (view for view in views_in(consumer.formula) if view.tensor is tensor)
    written, taken = producer.output.permutation(producer.shape), first.permutation(consumer.shape)
    if written is None or taken is None or any(view.permutation(consumer.shape) != taken for view in others):
        return None
    consumer_axis = {tensor_axis: axis for axis, tensor_axis in taken.items()}
    axes = [consumer_axis[written[axis]] if axis in written else None for axis in range(len(producer.shape))]
    output, formula = consumer.output.picked(axes), moved(consumer.formula, lambda view: view.picked(axes))
    if producer.operation and not _follows_channels(producer, output, views_in(formula)):
        return None
    formula = rewritten(formula, lambda view: producer.formula if view.tensor is tensor else read(view))
    if len(parts(formula)) > MOST_TERMS:
        return None
    name = producer.name if producer.operation else consumer.name
    return QuantisedLayer(name, producer.shape, output, formula, producer.operation)


def _follows_channels(producer: QuantisedLayer, output: QuantisedView, operands: list[QuantisedView]) -> bool:
    """A register holds results that are neighbours in the producer's output, so they must stay so."""
    long_axes = [axis for axis, size in enumerate(producer.shape) if size > 1]
    axis = next((axis for axis in long_axes if producer.output.step(axis) == 1), None)
    return axis is None or (output.step(axis) == 1 and all(view.step(axis) in (0, 1) for view in operands))
