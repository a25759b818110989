"""One generated function: its parameters, loops and variables."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from llvmlite import ir

from metol.cpu.codegen.values import FLOAT, INT, POINTER, Condition, Int, Value, Vector

_MOST_UNROLLED = 4

Held = TypeVar("Held", bound=Value)


class Variable(Generic[Held]):
    """A value that changes in a loop. LLVM turns its stack slot into a register."""

    def __init__(self, builder: Any, initial: Held) -> None:
        self._builder, self._kind = builder, type(initial)
        with builder.goto_entry_block():
            self._slot = builder.alloca(initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Held:
        return self._kind(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Held) -> None:
        self._builder.store(new.raw, self._slot)


class Function:
    def __init__(self, name: str, parameters: Sequence[type[Value]], lanes: int) -> None:
        self.module = ir.Module(name)
        self.lanes = lanes
        signature = ir.FunctionType(ir.VoidType(), [INT if kind is Int else POINTER for kind in parameters])
        function = ir.Function(self.module, signature, name)
        function.attributes.add("nounwind")
        # Otherwise spilled vectors straddle cache lines.
        function.attributes.alignstack = 4 * lanes
        self.builder = ir.IRBuilder(function.append_basic_block())
        body = function.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        self.parameters: list[Any] = [
            kind(self.builder, raw) for kind, raw in zip(parameters, function.args, strict=True)
        ]

    def finish(self) -> str:
        """The function as LLVM's text."""
        self.builder.ret_void()
        return str(self.module)

    def integer(self, number: Int | int) -> Int:
        return number if isinstance(number, Int) else Int(self.builder, INT(number))

    def vector(self, number: float) -> Vector:
        return Vector(self.builder, ir.VectorType(FLOAT, self.lanes)([float(number)] * self.lanes))

    def lane_numbers(self) -> Vector:
        return Vector(self.builder, ir.VectorType(FLOAT, self.lanes)([float(lane) for lane in range(self.lanes)]))

    def variable(self, initial: Held) -> Variable[Held]:
        return Variable(self.builder, initial)

    @contextmanager
    def when(self, condition: Condition, is_likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, is_likely):
            yield

    @contextmanager
    def repeat_while(self, condition: Callable[[], Condition]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def short_loop(self, stop: int, step: int) -> Iterator[Int]:
        """For a `for` statement with a short body, which is unrolled if there are few turns."""
        if stop <= _MOST_UNROLLED * step:
            yield from map(self.integer, range(0, stop, step))
        else:
            with self.loop(0, stop, step) as index:
                yield index

    @contextmanager
    def loop(self, start: Int | int, stop: Int | int, step: int = 1) -> Iterator[Int]:
        if isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step:
            yield self.integer(start)
            return
        counter = self.variable(self.integer(start))
        with self.repeat_while(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step
