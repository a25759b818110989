"""Cached plans and machine code are keyed by the source that made them, so that an upgrade never loads stale ones."""

import ast
from pathlib import Path

import pytest

import metol
from metol.base import cache
from metol.cpu.codegen import jit
from metol.errors import MetolError
from metol.runtime.planning import planner

PACKAGE = Path(metol.__file__).parent
# These decide where a result is kept, how fast it comes or how a failure reads, but never what it is.
NO_EFFECT = {
    "__init__.py",
    "errors.py",
    *(f"base/{name}.py" for name in ("cache", "cancellation", "cores", "extras", "files", "libraries")),
    *(f"base/{name}.py" for name in ("permissions", "precision", "side_work", "spool")),
}


def imported_files(path):
    """Late imports count too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *parts in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if top == "metol":
                    places = [PACKAGE.joinpath(*parts[:length]) for length in range(len(parts), -1, -1)]
                    files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
                    yield next(file for file in files if file.is_file())


def reachable_from(*patterns):
    waiting, found = [path for pattern in patterns for path in PACKAGE.glob(pattern)], set()
    while waiting:
        if (path := waiting.pop()) not in found:
            found.add(path)
            waiting += imported_files(path)
    return {path.relative_to(PACKAGE).as_posix() for path in found}


def test_the_kernels_key_covers_every_module_that_makes_machine_code():
    modules = reachable_from("cpu/codegen/*.py", "cpu/kernels/*.py")
    assert {"cpu/codegen/jit.py", "cpu/kernels/winograd.py", "cpu/target.py"} <= modules
    assert {name for name in modules - NO_EFFECT if name.partition("/")[0] not in jit.SOURCE_FOLDERS} == set()


def test_the_plans_key_covers_every_module_that_makes_a_plan():
    modules = reachable_from(Path(planner.__file__).relative_to(PACKAGE).as_posix())
    assert {"importers/loading.py", "program/fusion.py", "cpu/lowering.py"} <= modules
    assert {name for name in modules - NO_EFFECT if name.partition("/")[0] not in planner.SOURCE_FOLDERS} == set()


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "outer/inner").mkdir(parents=True)
    (tmp_path / "outer/inner/module.py").write_text("one = 1")
    return tmp_path / "outer/inner/module.py"


def test_an_edit_or_a_move_changes_the_digest(source):
    first = cache.source_digest("outer")
    assert cache.source_digest("outer") == first
    source.write_text("one = 2")
    edited = cache.source_digest("outer")
    source.rename(source.with_name("moved.py"))
    assert len({first, edited, cache.source_digest("outer")}) == 3


def test_a_missing_or_empty_folder_is_an_error(source):
    with pytest.raises(MetolError, match="absent: this copy of Metol lacks"):
        cache.source_digest("outer", "absent")
    source.unlink()
    with pytest.raises(MetolError, match="outer: this copy of Metol lacks"):
        cache.source_digest("outer")
