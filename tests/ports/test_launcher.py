"""The script through which darktable starts Metol runs in this system's own shell."""

import subprocess
import sys

from metol.darktable import installing


def test_the_launcher_starts_metol_and_reports_its_end(tmp_path):
    installing.install(tmp_path / "darktable 4")
    shell = ["cmd", "/c", r".\start.cmd"] if sys.platform == "win32" else ["sh", "./start.sh"]
    subprocess.run(shell, cwd=(folder := tmp_path / "darktable 4/metol"), input=b"", capture_output=True)
    assert (folder / "last-run.log").read_text() == ""
    assert (folder / "replies").read_text().split() == ["finished", "exited"]
