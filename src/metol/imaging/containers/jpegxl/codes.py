"""The two ways in which JPEG XL codes a symbol: Brotli's prefix codes, and asymmetric numeral systems (ANS)."""

from collections.abc import Sequence

from metol.imaging.containers.jpegxl.bits import Bits, require

ANS_BITS = 12
_ANS_TOTAL = 1 << ANS_BITS
_LENGTHS_ORDER = (1, 2, 3, 4, 0, 5, 17, 6, 16, 7, 8, 9, 10, 11, 12, 13, 14, 15)
_SIMPLE_LENGTHS = {1: (1,), 2: (1, 1), 3: (1, 2, 2), 4: (2, 2, 2, 2), 5: (1, 2, 3, 3)}
_REPEAT_LENGTH, _REPEAT_COUNT = 16, 13


class PrefixCode:
    def __init__(self, words: dict[str, int]) -> None:
        """Each word is its bits in the order that they are read."""
        self._symbols = {int("1" + word[::-1], 2): symbol for word, symbol in words.items()}

    @classmethod
    def canonical(cls, lengths: dict[int, int]) -> "PrefixCode":
        used = sorted((length, symbol) for symbol, length in lengths.items() if length)
        if len(used) == 1:
            return cls({"": used[0][1]})
        words, filled = {}, 0
        for length, symbol in used:
            words[f"{filled:015b}"[:length]] = symbol
            filled += 1 << 15 - length
        require(filled == 1 << 15, "a prefix code")
        return cls(words)

    def read(self, bits: Bits) -> int:
        ahead, length = bits.peek(15), 0
        while (symbol := self._symbols.get(1 << length | ahead & (1 << length) - 1)) is None:
            length += 1
        bits.skip(length)
        return symbol


_LENGTH_OF_LENGTH = PrefixCode({"00": 0, "1110": 1, "110": 2, "01": 3, "10": 4, "1111": 5})
_MAGNITUDE_WORDS = "10001 1101 1111 1100 1001 1110 001 010 101 011 000 100001 1000000 1000001"
_MAGNITUDE = PrefixCode({word: symbol for symbol, word in enumerate(_MAGNITUDE_WORDS.split())})


def read_prefix_code(bits: Bits, size: int) -> PrefixCode:
    """As in RFC 7932, sections 3.4 and 3.5."""
    if size == 1:
        return PrefixCode({"": 0})
    skipped = bits.read(2)
    if skipped == 1:
        symbols = [bits.read((size - 1).bit_length()) for _ in range(bits.read(2) + 1)]
        shape = len(symbols) + (len(symbols) == 4 and bits.read())
        return PrefixCode.canonical(dict(zip(symbols, _SIMPLE_LENGTHS[shape], strict=True)))

    inner, room = {}, 32
    for symbol in _LENGTHS_ORDER[skipped:]:
        if room > 0 and (length := _LENGTH_OF_LENGTH.read(bits)):
            inner[symbol], room = length, room - (32 >> length)
    code = PrefixCode.canonical(inner)
    lengths: list[int] = []
    room, last_used, previous, run = 1 << 15, 8, 0, 0
    while room > 0 and len(lengths) < size:
        if (symbol := code.read(bits)) < _REPEAT_LENGTH:
            length, count, last_used = symbol, 1, symbol or last_used
        else:
            length, extra = (last_used, 2) if symbol == _REPEAT_LENGTH else (0, 3)
            before = run if symbol == previous else 0
            run = (before and before - 2 << extra) + 3 + bits.read(extra)
            count = run - before
        require(len(lengths) + count <= size, "a prefix code")
        lengths += [length] * count
        room, previous = room - (length and count << 15 - length), symbol
    return PrefixCode.canonical(dict(enumerate(lengths)))


def read_frequencies(bits: Bits) -> list[int]:
    """How many of the ANS states each symbol has."""
    if bits.read():
        symbols = [bits.variable(3) for _ in range(bits.read() + 1)]
        counts = [0] * (max(symbols) + 1)
        counts[symbols[0]] = bits.read(ANS_BITS) if len(symbols) == 2 else 0
        counts[symbols[-1]] += _ANS_TOTAL - sum(counts)
        return counts
    if bits.read():
        size = bits.variable(3) + 1
        return [_ANS_TOTAL // size + (symbol < _ANS_TOTAL % size) for symbol in range(size)]

    length = next((length for length in range(3) if not bits.read()), 3)
    precision, size = bits.read(length) + (1 << length) - 1, bits.variable(3) + 3
    magnitudes: list[int] = []  # -1 repeats the count before.
    while len(magnitudes) < size:
        magnitude = _MAGNITUDE.read(bits)
        magnitudes += [-1] * (bits.variable(3) + 4) if magnitude == _REPEAT_COUNT else [magnitude]
    implied, counts = magnitudes.index(max(magnitudes)), []
    for symbol, magnitude in enumerate(magnitudes[:size]):
        if magnitude < 0 and counts:
            counts.append(counts[-1])
        elif magnitude <= 0 or symbol == implied:
            counts.append(0)
        else:
            power = magnitude - 1
            stored = min(max(precision - (ANS_BITS - power) // 2, 0), power)
            counts.append((1 << power) + (bits.read(stored) << power - stored))
    counts[implied] = _ANS_TOTAL - sum(counts)
    require(counts[implied] > 0, "a distribution")
    return counts


def alias_table(counts: Sequence[int], alphabet_bits: int) -> list[tuple[int, int, int]]:
    """For each state: its symbol, that symbol's count of states, and its place among them."""
    require(len(counts) <= 1 << alphabet_bits, "a distribution")
    if _ANS_TOTAL in counts:
        return [(counts.index(_ANS_TOTAL), _ANS_TOTAL, place) for place in range(_ANS_TOTAL)]
    # Each symbol has a bucket of states. One that needs more takes them from the end of another's.
    size = _ANS_TOTAL >> alphabet_bits
    own = [*counts, *[0] * ((1 << alphabet_bits) - len(counts))]
    over = [symbol for symbol, count in enumerate(own) if count > size]
    under = [symbol for symbol, count in enumerate(own) if count < size]
    guests = {}
    while over:
        guest, host = over.pop(), under.pop()
        own[guest] -= size - own[host]
        guests[host] = [(guest, counts[guest], own[guest] + place) for place in range(size - own[host])]
        if own[guest] != size:
            (over if own[guest] > size else under).append(guest)
    table = []
    for symbol, count in enumerate(own):
        table += [(symbol, counts[symbol], place) for place in range(count)] + guests.get(symbol, [])
    return table
