"""Reads a graph whose shapes are fixed as a program of whole tensors."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from metol.graph.patterns.reading import NoMatch
from metol.graph.patterns.tensor import arithmetic, movement, products, statistics  # noqa: F401 - they register
from metol.graph.patterns.tensor.reading import READERS, Reading
from metol.graph.values import static_shape
from metol.program.tensor.operations import TensorProgram
from metol.program.tensor.rewriting import rewritten


def read_nodes(nodes: Iterable[ir.Node]) -> list[Reading]:
    """In running order. A node that is in none of the readings has no layers."""
    readings: list[Reading] = []
    for node in nodes:
        # Only a node that inference could size has had its operands checked.
        if node.domain != "" or node.op_type not in READERS or static_shape(node.outputs[0]) is None:
            continue
        reading = Reading(node)
        try:
            (reader,) = READERS[node.op_type]
            results = reader(reading)
            reading.finish(*([results] if isinstance(results, str) else results))
        except NoMatch:
            continue
        readings.append(reading)
    return readings


def program_of(readings: Sequence[Reading], inputs: Iterable[ir.Value], outputs: Iterable[ir.Value]) -> TensorProgram:
    return rewritten(
        TensorProgram(
            {str(value.name): static_shape(value) or () for value in inputs},
            {name: array for reading in readings for name, array in reading.constants.items()},
            [layer for reading in readings for layer in reading.layers],
            [str(value.name) for value in outputs],
        )
    )
