"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from PIL import Image

from benchmarks.networks import Network
from metol.cli.app import main
from tests.imaging.raw import files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def folder(tmp_path, home):
    """The files that examples may take for granted."""
    scene = np.random.default_rng(0).random((192, 256, 3))
    Image.fromarray((scene * 255).astype(np.uint8)).save(tmp_path / "photo.jpg")
    files.write_source(tmp_path / "photo.dng", files.exposed(scene / 4, files.RGGB), files.RGGB)
    net = Network()
    hidden = net.node("Relu", net.conv(net.input("input", [1, 3, "height", "width"]), 3, 16))
    (tmp_path / "model.onnx").write_bytes(net.finish(net.conv(hidden, 16, 3)))
    return tmp_path


@pytest.mark.slow
@pages_with("python")
def test_python_examples_run(page, folder):
    (folder / "example.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    run = subprocess.run([sys.executable, "example.py"], cwd=folder, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


@pages_with("sh")
def test_shell_examples_use_commands_and_options_that_exist(page):
    for line in re.findall(r"^metol ([^#|>\n]*)", "\n".join(blocks(page, "sh")), re.MULTILINE):
        command, context = main, click.Context(main)
        known = {"--help", *(name for option in main.params for name in option.opts)}
        for word in line.split():
            if re.match("--?[a-z]", word):
                assert word.split("=")[0] in known, line
            elif isinstance(command, click.Group) and (chosen := command.get_command(context, word)):
                command = chosen
                known |= {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        assert command is not main or line.startswith("-"), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
