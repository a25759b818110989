"""Run-time values in generated code. Python's operators on them emit instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from llvmlite import ir

from metol.cpu.target import LINE_FLOATS

INT = ir.IntType(64)
INT32 = ir.IntType(32)
FLOAT = ir.FloatType()
POINTER = ir.PointerType()

# A multiply and an add may fuse. Nothing else is relaxed, so NaN and infinity keep their meaning.
_FUSABLE = ("contract",)
_Chosen = TypeVar("_Chosen", bound="Value")


def call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(result, [value.type for value in arguments]), name)
    return builder.call(function, arguments)


class Value:
    def __init__(self, builder: Any, raw: Any) -> None:
        self.builder = builder
        self.raw = raw


class Condition(Value):
    def __or__(self, other: Condition) -> Condition:
        return Condition(self.builder, self.builder.or_(self.raw, other.raw))

    def __and__(self, other: Condition) -> Condition:
        return Condition(self.builder, self.builder.and_(self.raw, other.raw))

    def any(self) -> Condition:
        """Whether it holds in any lane."""
        bits = self.builder.bitcast(self.raw, ir.IntType(self.raw.type.count))
        return Condition(self.builder, self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def choose(self, if_true: _Chosen | float, if_false: _Chosen | float) -> _Chosen:
        model: Any = if_true if isinstance(if_true, Value) else if_false
        chosen = self.builder.select(self.raw, model.lift(if_true), model.lift(if_false))
        return cast(_Chosen, type(model)(self.builder, chosen))


class Int(Value):
    def lift(self, other: Int | int) -> Any:
        return other.raw if isinstance(other, Int) else INT(other)

    def _apply(self, instruction: str, other: Int | int) -> Int:
        return Int(self.builder, getattr(self.builder, instruction)(self.raw, self.lift(other)))

    def __add__(self, other: Int | int) -> Int:
        return self._apply("add", other)

    def __sub__(self, other: Int | int) -> Int:
        return self._apply("sub", other)

    def __mul__(self, other: Int | int) -> Int:
        return self._apply("mul", other)

    def __floordiv__(self, other: Int | int) -> Int:
        return self._apply("udiv", other)

    def __mod__(self, other: Int | int) -> Int:
        return self._apply("urem", other)

    def __lt__(self, other: Int | int) -> Condition:
        return Condition(self.builder, self.builder.icmp_signed("<", self.raw, self.lift(other)))

    def equals(self, other: Int) -> Condition:
        return Condition(self.builder, self.builder.icmp_signed("==", self.raw, other.raw))

    def at_most(self, limit: Int | int) -> Int:
        return (self < limit).choose(self, limit)

    def at_least(self, limit: Int | int) -> Int:
        return (self < limit).choose(limit, self)

    def ceil_divide(self, divisor: int) -> Int:
        return (self + (divisor - 1)) // divisor

    def as_vector(self, lanes: int) -> Vector:
        return Vector.splat(self.builder, self.builder.sitofp(self.raw, FLOAT), lanes)


class Vector(Value):
    @staticmethod
    def splat(builder: Any, scalar: Any, lanes: int) -> Vector:
        single = builder.insert_element(ir.VectorType(FLOAT, lanes)(ir.Undefined), scalar, INT32(0))
        return Vector(builder, single).pick([0] * lanes)

    @property
    def lanes(self) -> int:
        return int(self.raw.type.count)

    def lift(self, other: Vector | float) -> Any:
        return other.raw if isinstance(other, Vector) else self.raw.type([float(other)] * self.lanes)

    def filled(self, number: float) -> Vector:
        return Vector(self.builder, self.lift(number))

    def _apply(self, instruction: str, other: Vector | float) -> Vector:
        return Vector(self.builder, getattr(self.builder, instruction)(self.raw, self.lift(other), flags=_FUSABLE))

    def __add__(self, other: Vector | float) -> Vector:
        return self._apply("fadd", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._apply("fsub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._apply("fmul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._apply("fdiv", other)

    def __neg__(self) -> Vector:
        return Vector(self.builder, self.builder.fneg(self.raw))

    def __lt__(self, other: Vector | float) -> Condition:
        return Condition(self.builder, self.builder.fcmp_ordered("<", self.raw, self.lift(other)))

    def __gt__(self, other: Vector | float) -> Condition:
        return Condition(self.builder, self.builder.fcmp_ordered(">", self.raw, self.lift(other)))

    def is_nan(self) -> Condition:
        return Condition(self.builder, self.builder.fcmp_unordered("uno", self.raw, self.raw))

    def at_least(self, limit: Vector | float) -> Vector:
        """The larger of the two. NaN stays NaN, but a NaN limit is ignored."""
        return (self < limit).choose(limit, self)

    def at_most(self, limit: Vector | float) -> Vector:
        return (self > limit).choose(limit, self)

    def intrinsic(self, name: str, *others: Vector) -> Vector:
        full_name = f"llvm.{name}.v{self.lanes}f32"
        arguments = self.raw, *(other.raw for other in others)
        return Vector(self.builder, call_intrinsic(self.builder, full_name, self.raw.type, *arguments))

    def pick(self, lanes: Sequence[int], following: Vector | float = 0.0) -> Vector:
        """A vector of these lanes. Indices past the last lane count on into `following`."""
        mask = ir.VectorType(INT32, len(lanes))(list(lanes))
        return Vector(self.builder, self.builder.shuffle_vector(self.raw, self.lift(following), mask))

    def summed_in_runs(self, length: int) -> Vector:
        """Each lane becomes the sum of its run of `length` lanes, a power of two."""
        total = self
        for level in range(length.bit_length() - 1):
            total += total.pick([lane ^ (1 << level) for lane in range(self.lanes)])
        return total

    def bits_shifted_left(self, places: int) -> Vector:
        integers = ir.VectorType(INT32, self.lanes)
        shifted = self.builder.shl(self.builder.bitcast(self.raw, integers), integers([places] * self.lanes))
        return Vector(self.builder, self.builder.bitcast(shifted, self.raw.type))


class Floats(Value):
    """The address of some float32 values."""

    def lift(self, other: Floats) -> Any:
        return other.raw

    def __add__(self, offset: Int | int) -> Floats:
        index = offset.raw if isinstance(offset, Int) else INT(offset)
        return Floats(self.builder, self.builder.gep(self.raw, [index], source_etype=FLOAT))

    def as_words(self) -> Words:
        return Words(self.builder, self.raw)

    def load(self, lanes: int) -> Vector:
        return Vector(self.builder, self.builder.load(self.raw, align=4, typ=ir.VectorType(FLOAT, lanes)))

    def broadcast(self, lanes: int, count: int = 1) -> Vector:
        """A vector that repeats the first `count` values."""
        if count > 1:
            return self.load(count).pick([lane % count for lane in range(lanes)])
        return Vector.splat(self.builder, self.builder.load(self.raw, align=4, typ=FLOAT), lanes)

    def store(self, vector: Vector, lanes: int | None = None) -> None:
        """Write the vector, or only its first `lanes` values."""
        if lanes is not None and lanes < vector.lanes:
            vector = vector.pick(range(lanes))
        self.builder.store(vector.raw, self.raw, align=4)

    def prefetch(self, floats: int = 1, first_level: bool = False) -> None:
        """Ask for this many values in the second-level cache, or in the first. Any address is safe."""
        reading, locality, data = INT32(0), INT32(3 if first_level else 2), INT32(1)
        for line in range(0, floats, LINE_FLOATS):
            call_intrinsic(self.builder, "llvm.prefetch.p0", ir.VoidType(), (self + line).raw, reading, locality, data)


class Words(Value):
    """The address of some 64-bit integers or addresses."""

    def __add__(self, offset: Int | int) -> Words:
        index = offset.raw if isinstance(offset, Int) else INT(offset)
        return Words(self.builder, self.builder.gep(self.raw, [index], source_etype=INT))

    def integer(self, index: Int | int) -> Int:
        return Int(self.builder, self.builder.load((self + index).raw, typ=INT))

    def floats(self, index: Int | int) -> Floats:
        return Floats(self.builder, self.builder.load((self + index).raw, typ=POINTER))

    def keep(self, index: Int | int, address: Floats) -> None:
        self.builder.store(address.raw, (self + index).raw)

    def words(self, index: Int | int) -> Words:
        return Words(self.builder, self.floats(index).raw)
