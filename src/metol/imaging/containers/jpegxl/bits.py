"""JPEG XL's ways to store a number, lowest bit first."""

Choice = int | tuple[int, int]
"""A value, or a least value and the count of bits that are added to it."""


class Bits:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.position = 0

    def peek(self, count: int) -> int:
        """Zeros follow the end."""
        start, shift = self.position >> 3, self.position & 7
        return int.from_bytes(self._content[start : start + (count + 14) // 8], "little") >> shift & (1 << count) - 1

    def skip(self, count: int) -> None:
        self.position += count
        if self.position > 8 * len(self._content):
            raise EOFError("the file is truncated")

    def read(self, count: int = 1) -> int:
        value = self.peek(count)
        self.skip(count)
        return value

    def u32(self, *choices: Choice) -> int:
        choice = choices[self.read(2)]
        return choice if isinstance(choice, int) else choice[0] + self.read(choice[1])

    def u64(self) -> int:
        if self.peek(2) < 3:
            return self.u32(0, (1, 4), (17, 8))
        value, shift = self.read(14) >> 2, 12
        while shift < 64 and self.read():
            value |= self.read(min(8, 64 - shift)) << shift
            shift += 8
        return value

    def enum(self) -> int:
        return self.u32(0, 1, (2, 4), (18, 6))

    def variable(self, length_bits: int) -> int:
        """Zero, or a length and then the bits under the leading one."""
        if not self.read():
            return 0
        length = self.read(length_bits)
        return (1 << length) + self.read(length)


def require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"{part} is invalid")
