"""Reads the settings file. Each command, Python call or page request does so once, and hands the result down."""

import io
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from metol.base.cores import MAX_THREADS
from metol.base.files import config_folder
from metol.base.precision import PRECISIONS, checked_precision
from metol.errors import SettingsError, UsageError, cause_of
from metol.store.manifest import MAX_TEXT_BYTES, Check, is_valid_id, object_of, quoted

FORMAT_VERSION = 1
_PRECISIONS = ("auto", *PRECISIONS)
# The settings that are tables, each with an example of an entry.
TABLES = {"device_ids": "device_ids.cuda", "active": "active.denoise"}


@dataclass(frozen=True)
class Settings:
    enabled: bool = True
    downloads: bool = True
    provider: str = "auto"
    threads: int | None = None
    precision: str = "auto"
    paths: tuple[str, ...] = ()
    repositories: tuple[str, ...] = ()
    mirror: str = ""
    device_ids: Mapping[str, int] = field(default_factory=dict)
    active: Mapping[str, str] = field(default_factory=dict)

    def require_enabled(self) -> None:
        if not self.enabled:
            raise SettingsError(f"switched off in {settings_file()}; run `metol config set enabled true`")

    def require_downloads(self) -> None:
        self.require_enabled()
        if not self.downloads:
            raise SettingsError(f"downloads are off in {settings_file()}; run `metol config set downloads true`")


def settings_file() -> Path:
    return config_folder() / "config.toml"


def load_settings(provider: str | None = None, threads: int | None = None, precision: str | None = None) -> Settings:
    """The stored settings, with the caller's provider, thread count and precision in place of theirs if given."""
    given: dict[str, Any] = {"provider": provider, "threads": threads}
    if precision is not None:
        given["precision"] = checked_precision(precision, _PRECISIONS)
    settings = _parsed(text) if (text := read_text(settings_file())) else Settings()
    return replace(settings, **{name: value for name, value in given.items() if value is not None})


def _parsed(text: str) -> Settings:
    import tomllib

    try:
        # Without a final newline, an error in the last line gets no line number.
        document = tomllib.loads(f"{text}\n")
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{settings_file()}: not valid TOML: {error}") from None
    except (RecursionError, ValueError):
        raise SettingsError(f"{settings_file()}: a value is too long or nested too deeply") from None
    try:
        if (version := document.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"version {quoted(version)} is not known; this Metol reads version {FORMAT_VERSION}")
        return Settings(**{key: checked_setting(key, value) for key, value in document.items()})
    except ValueError as error:
        raise SettingsError(f"{settings_file()}: {error}") from None


def read_text(path: Path) -> str:
    """A file of settings, as any editor may have saved it. One that is missing is empty."""
    try:
        with path.open("rb") as file:
            # Windows tools write byte order marks and UTF-16.
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4))).read(MAX_TEXT_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, UnicodeError) as error:
        raise SettingsError(f"{path}: {cause_of(error)}") from None
    if len(text) > MAX_TEXT_BYTES:
        raise SettingsError(f"{path}: is larger than {MAX_TEXT_BYTES >> 20} MiB")
    return text


def checked_setting(key: str, value: Any) -> Any:
    """The value as `Settings` holds it. A ValueError names the wrong key or value."""
    require_known_key(key)
    if isinstance(value, dict) and (strays := [entry for entry in value if entry in _CHECKS]):
        # A line added at the end of the file lands in its last table.
        raise ValueError(f"{strays[0]} stands under [{key}]; move it above the first table")
    expected, is_valid = _CHECKS[key]
    if not is_valid(value):
        raise ValueError(f"{key} must be {expected}, not {quoted(value)}")
    try:
        return _normalised(key, value)
    except UsageError as error:
        raise ValueError(f"{key}: {error}") from None


def require_known_key(key: str) -> None:
    if key not in _CHECKS:
        import difflib

        close = difflib.get_close_matches(key.lower(), _CHECKS, n=1)
        advice = f"did you mean {close[0]}?" if close else f"the settings are {', '.join(_CHECKS)}"
        raise ValueError(f"unknown setting {quoted(key)}; {advice}")


def _normalised(key: str, value: Any) -> Any:
    from metol.runtime.providers.table import canonical_name

    match key:
        case "provider":
            return canonical_name(value)
        case "device_ids":
            return {canonical_name(name): number for name, number in value.items()}
        case "threads":
            return value or None
        case "mirror":
            return value.rstrip("/")
        case "paths" | "repositories":
            return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))
    return value


def _matches(pattern: str) -> Check:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value) is not None


def _one_or_more(pattern: str) -> Check:
    return lambda value: all(map(_matches(pattern), value if isinstance(value, list | tuple) else [value]))


def _whole(most: float) -> Check:
    return lambda value: type(value) is int and 0 <= value <= most


_NAME = r"(?!\.+(?:/|$))[a-zA-Z0-9._-]+"
_CHECKS: dict[str, tuple[str, Check]] = {
    **dict.fromkeys(("enabled", "downloads"), ("true or false", lambda value: isinstance(value, bool))),
    "provider": ("the name of a provider", lambda value: isinstance(value, str)),
    "threads": (f"a whole number up to {MAX_THREADS}, or 0 for all cores", _whole(MAX_THREADS)),
    "precision": (f"one of {', '.join(_PRECISIONS)}", lambda value: value in _PRECISIONS),
    # In double quotes, TOML reads the \n of C:\new as a line break.
    "paths": ("a list of folders (put Windows paths in single quotes)", _one_or_more(r"[^\x00-\x1f]+")),
    "repositories": ('a list of names such as "owner/repository"', _one_or_more(f"{_NAME}/{_NAME}")),
    "mirror": ("an address that starts with http:// or https://", _matches(r"(https?://[^\s/?#]+[^\s?#]*)?")),
    "device_ids": ("a table with a device number from 0 up for each provider", object_of(_whole(math.inf))),
    "active": ("a table with a model id for each task", object_of(lambda id: isinstance(id, str) and is_valid_id(id))),
}
