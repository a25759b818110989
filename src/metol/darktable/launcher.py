"""The shell script through which darktable starts this very Metol, whatever its own PATH and variables are.

After Metol ends, the script says so and goes on reading, since a write to a pipe that nobody reads could end darktable.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from metol.base.files import expand_home
from metol.store.darktable_folders import CONFIG_VARIABLE

POSIX_NAME, WINDOWS_NAME = "start.sh", "start.cmd"
REPLIES_NAME, LOG_NAME = "replies", "last-run.log"
_ARGUMENTS = "-P -m metol darktable serve"
# A desktop starts darktable without the variables of the user's shell.
_PLACE_VARIABLES = ("METOL_HOME", "METOL_MODELS_PATH", "PYTHONPATH")


def launcher(config_folder: Path) -> tuple[str, bytes]:
    """Its name and content for this system."""
    places = {name: _absolute(os.environ.get(name, "")) for name in _PLACE_VARIABLES}
    places[CONFIG_VARIABLE] = str(config_folder.absolute())
    # A darktable that bundles Python points this at its own.
    variables = places | {"PYTHONHOME": os.environ.get("PYTHONHOME", "")}
    if sys.platform == "win32":
        return WINDOWS_NAME, windows_script(sys.executable, variables)
    return POSIX_NAME, posix_script(sys.executable, variables)


def posix_script(python: str, variables: Mapping[str, str]) -> bytes:
    lines = [
        "# Written by `metol darktable install`.",
        f'exec >>"${{0%/*}}/{REPLIES_NAME}" 2>"${{0%/*}}/{LOG_NAME}"',
        *(f"export {name}={shlex.quote(value)}" if value else f"unset {name}" for name, value in variables.items()),
        f"{shlex.quote(python)} {_ARGUMENTS}",
        r"printf '\nexited\n'",
        "cat >/dev/null",
    ]
    return os.fsencode("".join(f"{line}\n" for line in lines))


def windows_script(python: str, variables: Mapping[str, str]) -> bytes:
    lines = [
        "@echo off",
        "rem Written by `metol darktable install`.",
        "setlocal DisableDelayedExpansion",
        "chcp 65001 <nul >nul",
        *(f'set "{name}={value.replace("%", "%%")}"' for name, value in variables.items()),
        f'"{python.replace("%", "%%")}" {_ARGUMENTS} >>"%~dp0{REPLIES_NAME}" 2>"%~dp0{LOG_NAME}"',
        f'echo.>>"%~dp0{REPLIES_NAME}"',
        f'echo exited>>"%~dp0{REPLIES_NAME}"',
        "more >nul",
    ]
    return "".join(f"{line}\r\n" for line in lines).encode()


def _absolute(places: str) -> str:
    return os.pathsep.join(str(expand_home(place).absolute()) for place in places.split(os.pathsep) if place)
