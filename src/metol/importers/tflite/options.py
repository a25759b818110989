"""An operator's options. Those of a builtin remember what was read, so that nothing is ignored by accident."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from metol.graph import limits
from metol.graph.values import Array
from metol.importers.tflite.flatbuffer import Table

# An attribute can be a list of one of these. Other lists are flattened like maps, by position.
_LIST_KINDS = (int, float, str)


class Options:
    def __init__(self, table: Table | None, layout: str) -> None:
        self._values: dict[str, Any] = {}
        self._unread: dict[str, Any] = {}
        if table is None:
            return
        fields = layout.split()[1:]
        for slot, field in enumerate(fields):
            name, _, kind = field.partition(":")
            code, _, default_text = kind.partition("=")
            default: list[int] | int = [] if code.startswith("[") else int(default_text or 0)
            value = table.numbers(slot, code[1:]) if code.startswith("[") else table.scalar(slot, code, default)
            self._values[name] = value
            if value != default:
                self._unread[name] = value
        self._unread |= {f"number {slot}": "set" for slot in table.present_slots if slot >= len(fields)}

    def __getitem__(self, name: str) -> Any:
        """As in LiteRT, every option of an operator that has no table is 0."""
        self._unread.pop(name, None)
        return self._values.get(name, 0)

    def ignore(self, *names: str) -> None:
        """Mark options that cannot change the result, or that only repeat what the tensors say."""
        for name in names:
            self._unread.pop(name, None)

    def check_all_read(self) -> None:
        if self._unread:
            listed = ", ".join(f"{name} ({str(value)[:40]})" for name, value in self._unread.items())
            raise ValueError(f"the option {listed} is not supported")

    @property
    def subgraphs(self) -> list[int]:
        return [value for name, value in self._values.items() if name.endswith("_subgraph")]


def decode_custom_options(data: Array) -> dict[str, Any]:
    """A FlexBuffers map as attributes, with dotted names for inner maps. Anything else is the array "options"."""
    if not data.size:
        return {}
    try:
        root = flexbuffers.GetRoot(data.tobytes())
        if root.IsMap:
            return dict(_flatten(_Decoder(data.size).decode(root, 0), ""))
    except Exception:  # The library checks no offsets, so bytes in another format can fail in any way.
        pass
    return {"options": data}


def _flatten(decoded: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in decoded.items():
        if isinstance(value, list) and not any(all(isinstance(item, kind) for item in value) for kind in _LIST_KINDS):
            value = dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _as_vector(item: Any) -> Any:
    if item.IsVector:
        return item.AsVector
    return item.AsTypedVector if item.IsTypedVector else item.AsFixedTypedVector


class _Decoder:
    """The library's own decoder would follow offsets that loop, or believe any length."""

    def __init__(self, size: int) -> None:
        self._work_left = 16 * size

    def decode(self, item: Any, depth: int) -> Any:
        if item.IsMap:
            keys, values = item.AsMap.Keys, item.AsMap.Values
            pairs = ((keys[index], values[index]) for index in self._indices(values, depth))
            return {self.decode(key, depth + 1): self.decode(value, depth + 1) for key, value in pairs}
        if item.IsVector or item.IsTypedVector or item.IsFixedTypedVector:
            vector = _as_vector(item)
            return [self.decode(vector[index], depth + 1) for index in self._indices(vector, depth)]
        value = item.Value
        if isinstance(value, str | bytes | bytearray):
            self._indices(value, depth)
        return np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else value

    def _indices(self, sized: Any, depth: int) -> range:
        self._work_left -= len(sized)
        if self._work_left < 0 or depth > limits.MAX_NESTING:
            raise ValueError("the options describe more than they hold")
        return range(len(sized))
