"""The kernels are those of the process, whatever the system says of the machine."""

import os
import platform
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import metol
from metol.cpu import target
from metol.errors import NotSupported

find_targets = target.host_targets.__wrapped__


@pytest.mark.parametrize("machine", ["ARM64", "AMD64"])
def test_an_emulated_python_gets_its_own_kernels(machine, monkeypatch):
    expected = find_targets()
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert find_targets() == expected


@pytest.mark.parametrize(
    ("triple", "name"),
    [("x86_64-pc-windows-msvc", "sse"), ("arm64-apple-darwin23.0.0", "neon"), ("aarch64-unknown-linux-gnu", "neon")],
)
def test_llvms_triple_decides(triple, name, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_features", dict)
    assert [found.name for found in find_targets()] == [name]


def test_another_processor_is_named(monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "riscv64-unknown-linux-gnu")
    with pytest.raises(NotSupported, match="riscv64"):
        find_targets()


if "METOL_PORT" in os.environ:

    def test_this_is_the_wheel_on_the_promised_platform():
        assert Path(metol.__file__).parents[1].name in ("site-packages", "dist-packages")
        found = {"windows": sys.platform == "win32", "arm": target.host_target() == target.NEON_DOT}
        assert found[os.environ["METOL_PORT"]]
