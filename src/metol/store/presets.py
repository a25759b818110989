"""The file of named presets. It stands beside the settings, and `tasks/presets.py` gives its entries their meaning."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metol.base.files import config_folder
from metol.errors import SettingsError, UsageError
from metol.store.manifest import quoted
from metol.store.settings import read_text

FORMAT_VERSION = 1
LONGEST_NAME = 60


def presets_file() -> Path:
    return config_folder() / "presets.toml"


def read_presets() -> dict[str, dict[str, Any]]:
    import tomllib

    path = presets_file()
    try:
        document = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from None
    if (version := document.get("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise SettingsError(f"{path}: version {quoted(version)} is not known; this Metol reads {FORMAT_VERSION}")
    presets = document.get("presets", {})
    if not (isinstance(presets, dict) and all(isinstance(values, dict) for values in presets.values())):
        raise SettingsError(f"{path}: each preset must be a table, such as [presets.night]")
    return presets


def stored_name(name: str) -> str:
    """The preset that a user means by this name."""
    if found := _namesake(name):
        return found
    known = ", ".join(map(quoted, read_presets()))
    raise UsageError(f"there is no preset {quoted(name)}; " + (f"there are {known}" if known else "none is saved yet"))


def write_preset(name: str, values: Mapping[str, Any]) -> str:
    """Replace any preset of this name. Returns the name as it is stored."""
    from metol.store.settings_editing import editing

    name = " ".join(name.split())
    if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
        raise UsageError(f"a preset's name must have from 1 to {LONGEST_NAME} printable characters")
    with editing(presets_file(), FORMAT_VERSION) as document:
        name = _namesake(name) or name
        document.setdefault("presets", {})[name] = values
    return name


def remove_preset(name: str) -> None:
    from metol.store.settings_editing import editing

    with editing(presets_file(), FORMAT_VERSION) as document:
        stored = stored_name(name)
        del document["presets"][stored]


def _namesake(name: str) -> str | None:
    def key(text: str) -> str:
        return unicodedata.normalize("NFC", " ".join(text.split())).casefold()

    stored = read_presets()
    return name if name in stored else next((each for each in stored if key(each) == key(name)), None)
