"""A progress display for downloads: a bar in a terminal, and a line for each quarter elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click


@contextmanager
def download_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Nothing is shown until the first bytes arrive, so a local install stays quiet."""
    if not sys.stderr.isatty():
        yield _line_reporter(label)
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    task = bar.add_task(label, total=None, visible=False)
    with bar:
        yield lambda done, total: bar.update(task, completed=done, total=total or None, visible=done > 0)


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"


def _line_reporter(label: str) -> Callable[[int, int], None]:
    shown_quarter = 0

    def report(done: int, total: int) -> None:
        nonlocal shown_quarter
        quarter = 4 * done // total if total else 0
        if quarter and quarter != shown_quarter:
            click.echo(f"{label}: {100 * done // total}% of {megabytes(total)}", err=True)
        shown_quarter = quarter

    return report
