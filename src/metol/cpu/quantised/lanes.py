"""Integer instructions. As in `codegen/pairs.py`, a `Vector` may hold the bits of 32-bit integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from metol.cpu.codegen.pairs import add_products
from metol.cpu.codegen.values import FLOAT, INT, INT32, Floats, Int, Value, Vector, call_intrinsic
from metol.cpu.quantised.signature import SIZES
from metol.cpu.target import Target

_BYTE, _HALF = ir.IntType(8), ir.IntType(16)
_TYPES = {"uint8": _BYTE, "int8": _BYTE, "int16": _HALF, "float32": FLOAT}
_X86_FAMILIES = {4: "sse2.{}.128", 8: "avx2.{}", 16: "avx512.{}.512"}


class Bytes(Value):
    """An address, counted in bytes."""

    def __add__(self, offset: Int | int) -> Bytes:
        index = offset.raw if isinstance(offset, Int) else INT(offset)
        return Bytes(self.builder, self.builder.gep(self.raw, [index], source_etype=_BYTE))

    @property
    def floats(self) -> Floats:
        return Floats(self.builder, self.raw)

    def load(self, type_name: str, count: int) -> Elements:
        """Reads nothing past these values."""
        raw = self.builder.load(self.raw, align=1, typ=ir.VectorType(_TYPES[type_name], count))
        return Elements(self.builder, raw, type_name)

    def broadcast_word(self, lanes: int) -> Vector:
        return Vector.splat(self.builder, self.builder.load(self.raw, align=1, typ=FLOAT), lanes)

    def store(self, values: Value) -> None:
        self.builder.store(values.raw, self.raw, align=1)


class Elements(Value):
    """Any number of values, in the type that they have in memory."""

    def __init__(self, builder: Any, raw: Any, type_name: str = "float32") -> None:
        super().__init__(builder, raw)
        self.type_name = type_name

    def __len__(self) -> int:
        return int(self.raw.type.count)

    def pick(self, places: Sequence[int], following: Elements | None = None) -> Elements:
        """Places past the last count on into `following`, which is as long; or else they give zeros."""
        other = self.raw.type(None) if following is None else following.raw
        mask = ir.VectorType(INT32, len(places))([min(place, 2 * len(self) - 1) for place in places])
        return Elements(self.builder, self.builder.shuffle_vector(self.raw, other, mask), self.type_name)

    def part(self, start: int, count: int) -> Elements:
        return self if (start, count) == (0, len(self)) else self.pick(range(start, start + count))

    def extreme(self, function: str, other: Elements) -> Elements:
        """The "max" or "min" of each pair. Of floats, a NaN in `other` is ignored."""
        compare = {"float32": self.builder.fcmp_ordered, "uint8": self.builder.icmp_unsigned}
        is_beaten = compare.get(self.type_name, self.builder.icmp_signed)(
            "<" if function == "max" else ">", self.raw, other.raw
        )
        return Elements(self.builder, self.builder.select(is_beaten, other.raw, self.raw), self.type_name)

    def integer_bits(self, lanes: int) -> Vector:
        extend = self.builder.zext if self.type_name == "uint8" else self.builder.sext
        return _as_bits(self.builder, extend(self.part(0, lanes).raw, ir.VectorType(INT32, lanes)))

    def floats(self, lanes: int) -> Vector:
        """The first of them, with zeros for any that are missing."""
        if self.type_name == "float32":
            return Vector(self.builder, self.part(0, lanes).raw)
        integers = _as_integers(self.integer_bits(lanes))
        return Vector(self.builder, self.builder.sitofp(integers, ir.VectorType(FLOAT, lanes)))


def joined(parts: Sequence[Elements]) -> Elements:
    if len(parts) == 1:
        return parts[0]
    first, second = joined(parts[: (len(parts) + 1) // 2]), joined(parts[(len(parts) + 1) // 2 :])
    width = max(len(first), len(second))
    return first.part(0, width).pick([*range(len(first)), *range(width, width + len(second))], second.part(0, width))


def add_integers(first: Vector, second: Vector) -> Vector:
    return _as_bits(first.builder, first.builder.add(_as_integers(first), _as_integers(second)))


def multiply_integers(first: Vector, second: Vector) -> Vector:
    return _as_bits(first.builder, first.builder.mul(_as_integers(first), _as_integers(second)))


def add_dot_products(target: Target, type_name: str, sums: Vector, values: Vector, weights: Vector) -> Vector:
    """Each lane holds four bytes, two halves or one float. Add their products with its weights, which are signed."""
    builder = sums.builder
    if type_name == "float32":
        return values * weights + sums
    if type_name == "uint8":
        # Assembly, for the reason that `add_products` gives. Without the prefix, this is AVX-512's encoding.
        text = f"{'{vex} ' if target.lanes == 8 else ''}vpdpbusd $3, $2, $0"
        signature = ir.FunctionType(sums.raw.type, [sums.raw.type] * 3)
        constraints = "=x,0,x,x" if target.lanes == 8 else "=v,0,v,v"
        return Vector(builder, builder.asm(signature, text, constraints, [sums.raw, values.raw, weights.raw], True))
    if target.pair_product or target.lanes == 16:
        return add_products(target, sums, values, weights)
    total = _as_integers(sums)
    if type_name == "int8":
        quads = [builder.bitcast(each.raw, ir.VectorType(_BYTE, 16)) for each in (weights, values)]
        return _as_bits(
            builder, call_intrinsic(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, *quads)
        )
    halves = [
        Elements(builder, builder.bitcast(each.raw, ir.VectorType(_HALF, 8)), "int16") for each in (values, weights)
    ]
    if not target.is_arm:
        products = call_intrinsic(builder, "llvm.x86.sse2.pmadd.wd", total.type, *(each.raw for each in halves))
        return _as_bits(builder, builder.add(total, products))
    # Arm widens and adds one half of a vector at a time, so its weights have all first halves, then all second ones.
    for half in (0, 1):
        factors = halves[0].pick([half] * 4), halves[1].part(4 * half, 4)
        total = builder.add(total, builder.mul(*(_as_integers(each.integer_bits(4)) for each in factors)))
    return _as_bits(builder, total)


def narrowed(target: Target, type_name: str, vectors: Sequence[Vector], zero: Vector) -> Elements:
    """Up to four vectors, rounded to the nearest even, plus the 16-bit `zero`, and saturated. None may reach 2³¹."""
    builder, lanes = zero.builder, target.lanes
    halves = ir.VectorType(_HALF, 2 * lanes)
    whole = [_rounded(target, vector) for vector in vectors]
    pairs = [
        _packed(builder, target, "packssdw", halves, *(whole * 2)[start : start + 2])
        for start in range(0, len(whole), 2)
    ]
    name = f"llvm.sadd.sat.v{2 * lanes}i16"
    results = [call_intrinsic(builder, name, halves, pair, builder.bitcast(zero.raw, halves)) for pair in pairs]
    if type_name != "int16":
        instruction = "packuswb" if type_name == "uint8" else "packsswb"
        results = [_packed(builder, target, instruction, ir.VectorType(_BYTE, 4 * lanes), results[0], results[-1])]
    # x86 packs within each 128 bits, which deals out the vectors in fours.
    count = 4 // SIZES[type_name]
    order = [(lane // 4 * count + vector) * 4 + lane % 4 for vector in range(count) for lane in range(lanes)]
    return joined([Elements(builder, result, type_name).pick(order) for result in results])


def _rounded(target: Target, vector: Vector) -> Any:
    names = {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256", 16: "avx512.mask.cvtps2dq.512"}
    name = "llvm.aarch64.neon.fcvtns.v4i32.v4f32" if target.is_arm else f"llvm.x86.{names[target.lanes]}"
    integers = ir.VectorType(INT32, target.lanes)
    unmasked = [integers(None), _HALF(-1), INT32(4)] if target.lanes == 16 else []
    return call_intrinsic(vector.builder, name, integers, vector.raw, *unmasked)


def _packed(builder: Any, target: Target, instruction: str, result: Any, first: Any, second: Any) -> Any:
    if not target.is_arm:
        return call_intrinsic(
            builder, "llvm.x86." + _X86_FAMILIES[target.lanes].format(instruction), result, first, second
        )
    half = ir.VectorType(result.element, result.count // 2)
    name = f"llvm.aarch64.neon.{'sqxtun' if instruction == 'packuswb' else 'sqxtn'}.v{half.count}{half.element}"
    return joined([Elements(builder, call_intrinsic(builder, name, half, each)) for each in (first, second)]).raw


def transposed(rows: Sequence[Vector]) -> list[Vector]:
    """Missing rows count as anything. LLVM drops the work for columns that are not used."""
    lanes = rows[0].lanes
    vectors = [rows[index % len(rows)] for index in range(lanes)]
    for level in range(lanes.bit_length() - 1):
        bit = 1 << level
        for first in (index for index in range(lanes) if not index & bit):
            vectors[first], vectors[first | bit] = exchanged(vectors[first], vectors[first | bit], bit)
    return vectors


def exchanged(first: Vector, second: Vector, bit: int) -> tuple[Vector, Vector]:
    """Swap the lanes of the first that have this bit for those of the second that lack it."""
    lanes = first.lanes
    lower = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
    return first.pick(lower, second), first.pick([lane + bit for lane in lower], second)


def _as_integers(vector: Vector) -> Any:
    return vector.builder.bitcast(vector.raw, ir.VectorType(INT32, vector.lanes))


def _as_bits(builder: Any, integers: Any) -> Vector:
    return Vector(builder, builder.bitcast(integers, ir.VectorType(FLOAT, integers.type.count)))
