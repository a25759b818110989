"""A batch is killed and resumed without signals, which Windows lacks."""

import json

from tests.batch.shoots import assert_halved, halving_model, names_in, start_metol, write_photo, write_truncated


def test_a_killed_batch_is_resumed(tmp_path):
    sources = [write_photo(tmp_path / f"shoot/{index:02}.png", index) for index in range(30)]
    broken = write_truncated(tmp_path / "shoot/99.png")
    command = ("denoise", broken.parent, "-o", tmp_path / "out", "--model", halving_model(tmp_path))
    with start_metol(*command, "--provider", "native") as batch:
        batch.stdout.readline()
        batch.kill()

    output, messages = start_metol(*command, "--provider", "native", "--json").communicate()
    report = json.loads(output)
    assert report["skipped"] and (report["skipped"] + report["done"], report["failed"]) == (30, 1)
    assert f"metol: {broken}: " in messages
    results = [name for name in names_in(tmp_path / "out") if not name.startswith(".")]
    for source, name in zip(sources, results, strict=True):
        assert_halved(source, tmp_path / "out" / name)
