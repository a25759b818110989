"""Reports for people and for programs."""

import json
from collections.abc import Collection, Sequence

import click


def echo_json(report: object) -> None:
    click.echo(json.dumps(report, indent=2, allow_nan=False))


def echo_line(text: str = "") -> None:
    """Names come from models, so anything that would steer the terminal is shown as an escape."""
    click.echo("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text).rstrip())


def echo_columns(rows: Sequence[Sequence[str]], *, right: Collection[int] = (), indent: str = "") -> None:
    """One line for each row, never wrapped, so that the output suits grep."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [(cell.rjust if index in right else cell.ljust)(widths[index]) for index, cell in enumerate(row)]
        echo_line(indent + "  ".join(cells))


def with_prefix(amount: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if amount < 999.5:
            return f"{amount:.3g} {prefix}{unit}".rstrip()
        amount /= 1000
    return f"{amount:,.2f} T{unit}"
