"""Small text files that people edit by hand, read the way any editor may have saved them."""

import json
from typing import Any

MAX_TEXT_BYTES = 1 << 20


def decode_text(content: bytes) -> str:
    """Decode UTF-8, or the UTF-16 and UTF-32 that Windows tools write. A ValueError says what is wrong."""
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"is larger than {MAX_TEXT_BYTES >> 20} MiB")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    # DOS tools end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def parse_json_object(content: bytes) -> dict[str, Any]:
    """Parse a JSON object. A ValueError says what is wrong."""
    text = decode_text(content)
    if not text.strip():
        raise ValueError("is empty")
    try:
        parsed = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not isinstance(parsed, dict):
        raise ValueError("must hold one JSON object")
    return parsed


def quoted(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 60 else f"{text[:57]}..."
