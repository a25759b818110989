"""The inner loop of products in 16-bit integers. `cpu.kernels.rounding` explains them."""

from collections.abc import Sequence

from metol.cpu.codegen.builder import Function
from metol.cpu.codegen.pairs import add_products, sums_as_floats
from metol.cpu.codegen.values import Floats, Int, Vector
from metol.cpu.target import Target
from metol.cpu.tensor.kernels.multiplying import Prefetcher

_UNROLLED = 4


def rounded_product(
    code: Function,
    target: Target,
    inputs: Sequence[tuple[Floats, Floats]],
    pairs: int,
    weights: Floats,
    vectors: int,
    prefetcher: Prefetcher,
) -> list[list[Vector]]:
    """Some rows, each given by its pairs and its step, times one panel."""
    lanes = code.lanes
    sums = [[code.variable(code.vector(0)) for _ in range(vectors)] for _ in inputs]

    def weights_at(level: Int, step: int) -> list[Vector]:
        start = weights + level * (vectors * lanes)
        return [(start + (step * vectors + vector) * lanes).load(lanes) for vector in range(vectors)]

    def add_levels(level: Int, count: int, is_first: bool) -> None:
        prefetcher.advance(count)
        for step in range(count):
            row = weights_at(level, step)
            for (values, _), totals in zip(inputs, sums, strict=True):
                value = (values + level + step).broadcast(lanes)
                for total, weight in zip(totals, row, strict=True):
                    total.value = add_products(target, None if is_first and not step else total.value, value, weight)

    first = (pairs - 1) % _UNROLLED + 1
    add_levels(code.integer(0), first, is_first=True)
    if first < pairs:
        with code.loop(first, pairs, _UNROLLED) as level:
            add_levels(level, _UNROLLED, is_first=False)
    units = weights_at(code.integer(pairs), 0)
    # A row's step comes last, since the product of the two steps could underflow.
    return [
        [sums_as_floats(total.value) * unit * step.broadcast(lanes) for total, unit in zip(totals, units, strict=True)]
        for (_, step), totals in zip(inputs, sums, strict=True)
    ]
