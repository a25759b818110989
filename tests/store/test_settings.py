import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from metol import SettingsError, UsageError
from metol.store.settings import Settings, load_settings, settings_file
from metol.store.settings_editing import set_setting, unset_setting

TEXT = """# Für den Laptop
provider = "CUDA"  # the fast one
threads = 4
downloads = false
paths = ['~/models', 'C:\\new']
repositories = ["some.one/their-models"]

[device_ids]
ROCm = 1

[active]
denoise = "denoise-nind"
"""
EXPECTED = Settings(
    downloads=False,
    provider="cuda",
    threads=4,
    paths=("~/models", "C:\\new"),
    repositories=("some.one/their-models",),
    device_ids={"migraphx": 1},
    active={"denoise": "denoise-nind"},
)


def write(text, encoding="utf-8"):
    settings_file().parent.mkdir(exist_ok=True)
    settings_file().write_bytes(text.encode(encoding))


def test_no_file_means_the_defaults_and_nothing_is_made(home):
    assert load_settings() == Settings(enabled=True, downloads=True, provider="auto", threads=None)
    unset_setting("threads")
    assert not home.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editor_may_save_it(encoding, newline):
    write(TEXT.replace("\n", newline), encoding)
    assert load_settings() == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("thread = 2", 'unknown setting "thread"; did you mean threads?'),
        ("[colours]", 'unknown setting "colours"; the settings are enabled,'),
        ("threads = true", "threads must be a whole number"),
        ("threads = -1", "not -1"),
        ('enabled = "false"', 'enabled must be true or false, not "false"'),
        ('provider = "cdua"', "cdua"),
        ("device_ids = {cdua = 0}", "cdua"),
        ("device_ids = {cuda = -1}", "device_ids must be"),
        ('repositories = ["../.."]', "owner/repository"),
        ('paths = ["C:\\new"]', "single quotes"),
        ('mirror = "example"', "starts with http"),
        ('active = {denoise = "../x"}', "active must be"),
        ('[active]\ndenoise = "a"\nthreads = 2', "threads"),
        ('[active]\nprovider = "cpu"', "provider"),
        ("threads = 2\nthreads = 3", "line 2"),
        ("version = 2", "version 2 is not known"),
        ("paths = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_fault_is_named_with_its_file(text, cause):
    write(text)
    with pytest.raises(SettingsError, match=f"^{re.escape(str(settings_file()))}: .*{re.escape(cause)}"):
        load_settings()


def test_a_change_keeps_comments_and_the_other_values():
    write(TEXT)
    set_setting("mirror", "http://localhost:1/models/")
    set_setting("device_ids.CUDA", 2)
    unset_setting("active.denoise")
    changes = {"mirror": "http://localhost:1/models", "device_ids": {"migraphx": 1, "cuda": 2}, "active": {}}
    assert load_settings() == Settings(**vars(EXPECTED) | changes)
    assert 'provider = "CUDA"  # the fast one' in settings_file().read_text(encoding="utf-8")


def test_another_spelling_of_a_provider_is_the_same_entry():
    write(TEXT)
    unset_setting("device_ids.migraphx")
    assert load_settings().device_ids == {}


@pytest.mark.parametrize(("key", "value"), [("threads", "many"), ("treads", 1), ("threads.x", 1), ("active", "a")])
def test_a_wrong_change_is_not_written(home, key, value):
    with pytest.raises(UsageError, match=key):
        set_setting(key, value)
    assert not home.exists()


def test_a_broken_file_can_be_mended():
    write('thread = 2\nprovider = "cdua"')
    unset_setting("thread")
    set_setting("provider", "cpu")
    assert load_settings() == Settings(provider="cpu")


def test_a_linked_file_stays_linked(home, tmp_path):
    home.mkdir()
    settings_file().symlink_to(tmp_path / "dotfile.toml")
    set_setting("threads", 3)
    assert settings_file().is_symlink()
    assert "threads = 3" in (tmp_path / "dotfile.toml").read_text()


def test_changes_at_once_are_all_kept():
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: set_setting(f"active.task{number}", "model"), range(6)))
    assert len(load_settings().active) == 6
