"""Prints results to standard output and all else to standard error, with control characters escaped."""

import errno
import io
import json
import logging
import os
import sys
import traceback
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import click

_REPORT_VERSION = 1


def printable(text: str) -> str:
    """Files and models may have line breaks and terminal commands in their names."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _echo(line: str | bytes) -> None:
    try:
        click.echo(line)
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # Its word for a pipe that nobody reads.
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


def echo_line(text: str = "") -> None:
    _echo(printable(text).rstrip())


def echo_path(path: object) -> None:
    """For the next program in a pipe, a path keeps its very bytes."""
    _echo(printable(str(path)) if sys.stdout and sys.stdout.isatty() else os.fsencode(str(path)))


def echo_json(report: Mapping[str, object]) -> None:
    _echo(json.dumps({"version": _REPORT_VERSION, **report}, indent=2, allow_nan=False))


def echo_columns(rows: Sequence[Sequence[str]], *, right: Collection[int] = (), indent: str = "") -> None:
    """One line for each row, never wrapped, so that the output suits grep."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [(cell.rjust if index in right else cell.ljust)(widths[index]) for index, cell in enumerate(row)]
        echo_line(indent + "  ".join(cells))


def echo_note(text: str) -> None:
    # A progress bar takes over `sys.stderr` to keep lines above itself, and click would write past it.
    try:
        sys.stderr.write(f"{printable(text)}\n")
    except OSError:
        discard_output(sys.stderr)


def discard_output(stream: TextIO) -> None:
    """Send what a stream still holds, and all that follows, nowhere. A log that fails must not stop the work."""
    with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def open_closed_streams() -> None:
    """Otherwise the next file to be opened would get a standard stream's number, and libraries' messages."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stderr = sys.stderr or Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115


def encode_streams_as_names() -> None:
    """On Windows, a file or a pipe would get the local code page, which lacks most letters. Names there are UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=sys.getfilesystemencoding(), errors="backslashreplace")


def echo_problem(text: str) -> None:
    echo_note(f"metol: {text}")


@contextmanager
def echoing_warnings() -> Iterator[None]:
    log, handler = logging.getLogger("metol"), _Notes(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        echo_note(f"{record.levelname.lower()}: {record.getMessage()}")
        if record.exc_info:
            traceback.print_exception(*record.exc_info)


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def with_prefix(amount: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}{unit}".rstrip()
        amount /= 1000
    return f"{amount:,.2f} T{unit}"
