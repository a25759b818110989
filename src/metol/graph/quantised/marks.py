"""What shows that a graph is quantised."""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from metol.graph.values import is_standard

_SCALE_KEY = "metol.weight_scale"


def mark_scale(weights: ir.Value, scale: NDArray[np.float32]) -> None:
    """Note that these float weights are 8-bit integers times a scale, as a dynamic-range model's are."""
    weights.meta[_SCALE_KEY] = scale


def marked_scale(weights: ir.Value | None) -> NDArray[np.float32] | None:
    return None if weights is None else weights.meta.get(_SCALE_KEY)


def is_quantised(graph: ir.Graph) -> bool:
    """Whether it multiplies 8-bit data, and not only 8-bit weights."""
    return any(marked_scale(value) is not None for value in graph.initializers.values()) or any(
        is_standard(node, "DequantizeLinear") and (data := node.inputs[0]) is not None and data.const_value is None
        for node in graph
    )
