"""Changing the settings file, with the user's comments and order kept."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomlkit
from filelock import FileLock
from tomlkit.exceptions import TOMLKitError

from metol.base.files import atomic_write
from metol.errors import SettingsError, UsageError, os_errors_as
from metol.runtime.providers.table import canonical_name
from metol.store.manifest import quoted
from metol.store.settings import (
    FORMAT_VERSION,
    TABLES,
    checked_setting,
    read_text,
    require_known_key,
    settings_file,
)


def set_setting(key: str, value: Any) -> None:
    """Store a value under a key such as `threads` or `device_ids.cuda`."""
    name, entry = split_key(key)
    if name in TABLES and not entry:
        raise UsageError(f"{name} is a table; set one entry of it, such as {TABLES[name]}")
    try:
        checked = checked_setting(name, {entry: value} if entry else value)
    except ValueError as error:
        raise UsageError(f"{error}; {settings_file()} is unchanged") from None
    with editing(settings_file(), FORMAT_VERSION) as document:
        if checked is None:
            document.pop(name, None)
        elif entry:
            if not isinstance(document.get(name), dict):
                document[name] = tomlkit.table()
            _drop_entry(document, name, entry)
            document[name].update(checked)
        else:
            document[name] = list(checked) if isinstance(checked, tuple) else checked


def unset_setting(key: str) -> None:
    """Go back to the default. This also removes a key that should never have been there."""
    name, _, entry = key.partition(".")
    if name not in _parsed(settings_file(), FORMAT_VERSION):
        split_key(key)
        return
    with editing(settings_file(), FORMAT_VERSION) as document:
        if entry and isinstance(document.get(name), dict):
            _drop_entry(document, name, entry)
        else:
            document.pop(name, None)


def split_key(key: str) -> tuple[str, str]:
    """A setting's name and, for a table, the entry within it."""
    name, _, entry = key.partition(".")
    try:
        require_known_key(name)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if entry and name not in TABLES:
        raise UsageError(f"unknown setting {quoted(key)}; did you mean {name}?")
    return name, entry


def _drop_entry(document: Any, name: str, entry: str) -> None:
    def identity(text: str) -> str:
        # A provider has several spellings.
        with suppress(UsageError):
            return canonical_name(text) if name == "device_ids" else text
        return text

    for written in [written for written in document[name] if identity(written) == identity(entry)]:
        del document[name][written]


def _parsed(file: Path, version: int) -> Any:
    try:
        return tomlkit.parse(read_text(file) or f"version = {version}\n")
    except (TOMLKitError, RecursionError) as error:
        raise SettingsError(f"{file}: not valid TOML: {error}") from None


@contextmanager
def editing(file: Path, version: int) -> Iterator[Any]:
    """Yield a file's TOML document, and then write it back. A new file gets this format version."""
    # Many people link such files into a folder of dotfiles, and the link must stay one.
    path = file.resolve()
    with os_errors_as(SettingsError, f"{path}: cannot be written"):
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(".config.lock")):
            document = _parsed(file, version)
            yield document
            with atomic_write(path) as partial:
                partial.write_text(tomlkit.dumps(document), encoding="utf-8")
