"""How `metol ui` starts the browser."""

import queue
import stat
import sys
import webbrowser
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from click.testing import CliRunner

from metol.cli.app import main
from metol.web.server import PageServer


def test_the_browsers_command_line_holds_no_token(shoot, monkeypatch):
    opened, seen, run = queue.Queue(), {}, PageServer.run

    def look_and_stop(server):
        seen["argument"] = opened.get(timeout=60)
        file = seen["file"] = Path(url2pathname(urlsplit(seen["argument"]).path))
        seen["text"], seen["mode"] = file.read_text(), stat.S_IMODE(file.stat().st_mode)
        server.stop()
        run(server)

    monkeypatch.setattr(webbrowser, "open", opened.put)
    monkeypatch.setattr(PageServer, "run", look_and_stop)
    address = CliRunner().invoke(main, ["ui", str(shoot)], catch_exceptions=False).stdout.strip()
    assert urlsplit(address).path.strip("/") not in seen["argument"] and address in seen["text"]
    assert seen["mode"] == 0o600 or sys.platform == "win32"
    assert not seen["file"].exists()
