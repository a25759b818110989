import json
import random
import signal
import time

import psutil
import pytest

from tests.batch.shoots import assert_halved, halving_model, names_in, start_metol, write_photo, write_truncated

pytestmark = pytest.mark.slow


def test_three_kills_lose_and_repeat_nothing(tmp_path):
    shoot, chance = tmp_path / "shoot", random.Random(0)
    good = [write_photo(shoot / f"{index:03}.png", index, (96, 128)) for index in range(200) if index % 40 != 7]
    broken = [write_truncated(shoot / f"{index:03}.png") for index in range(7, 200, 40)]
    before = {path: path.read_bytes() for path in good + broken}
    command = ("denoise", shoot, "--model", halving_model(tmp_path), "--provider", "cpu")
    for _ in range(3):
        with start_metol(*command) as batch:
            for _ in range(chance.randint(5, 40)):
                batch.stdout.readline()
            helpers = psutil.Process(batch.pid).children()
            time.sleep(chance.uniform(0, 0.02))
            batch.kill()
        assert batch.returncode == -signal.SIGKILL
        _, remaining = psutil.wait_procs(helpers, timeout=2)
        assert helpers and all(helper.status() == psutil.STATUS_ZOMBIE for helper in remaining)

    batch = start_metol(*command, "--json")
    output, messages = batch.communicate()
    report = json.loads(output)
    assert (batch.returncode, report["failed"], report["done"] + report["skipped"]) == (1, 5, 195)
    assert report["done"] and report["skipped"] >= 15
    assert f"{report['done']} done, {report['skipped']} skipped, 5 failed" in messages
    assert all(f"metol: {path}: " in messages for path in broken)
    results = [path.with_name(f"{path.stem}_denoise.tif") for path in good]
    assert names_in(shoot) == sorted(path.name for path in [*before, *results])
    assert {path: path.read_bytes() for path in before} == before
    for source, result in zip(good, results, strict=True):
        assert_halved(source, result)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_clean(tmp_path, stop):
    for index in range(60):
        write_photo(tmp_path / f"shoot/{index:02}.tif", size=(400, 600))
    batch = start_metol(
        *("denoise", tmp_path / "shoot", "-o", tmp_path / "out", "--model", halving_model(tmp_path)),
        # A shell starts background jobs deaf to Ctrl-C, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    batch.stdout.readline()
    helpers = psutil.Process(batch.pid).children()
    batch.send_signal(stop)
    _, messages = batch.communicate()
    assert batch.returncode == 130
    assert "stopped" in messages and "Traceback" not in messages
    assert not any(helper.is_running() for helper in helpers)
    results = names_in(tmp_path / "out")
    assert 0 < len(results) < 60
    for name in results:
        assert_halved(tmp_path / "shoot/00.tif", tmp_path / "out" / name)
