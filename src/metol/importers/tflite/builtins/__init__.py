"""The lowerings of TFLite's builtin operators, one module to a family. Importing a family registers it."""

from metol.importers.tflite.builtins import (  # noqa: F401
    activations,
    arithmetic,
    comparisons,
    control_flow,
    conversions,
    convolutions,
    creation,
    detection,
    gather_and_scatter,
    matrix_products,
    normalisation,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
    slices,
    spectra,
)
from metol.importers.tflite.operation import LOWERINGS

__all__ = ["LOWERINGS"]
