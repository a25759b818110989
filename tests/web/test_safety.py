import os
import time
from urllib.parse import quote, urlsplit

import psutil
import pytest

from metol.pipeline.network import Network
from metol.web import guard
from metol.web.routes import batches, masks, photos, presets, restore, settings, uploads
from tests.batch.shoots import names_in, write_photo
from tests.web.helpers import holding, run_batch, wait_for_jobs

ROUTES = [("GET", ""), ("GET", "main.js"), ("GET", "styles/base.css")] + [
    (method, f"api{route.path}")
    for module in (batches, masks, photos, presets, restore, settings, uploads)
    for route in module.router.routes
    for method in route.methods
]
REGION = {"x": 0, "y": 0, "width": 8, "height": 8, "longest": 8}


def test_it_listens_on_loopback_only(address):
    listening = [each.laddr for each in psutil.Process().net_connections() if each.status == psutil.CONN_LISTEN]
    assert [place.ip for place in listening if place.port == urlsplit(address).port] == ["127.0.0.1"]


def test_every_request_needs_the_token(client, address):
    origin, token = address.rstrip("/").rsplit("/", 1)
    assert len(token) >= 32
    for method, route in ROUTES:
        for prefix in ("", f"/{token[:-1]}", f"/{token}x", f"/{token.swapcase()}", "/é"):
            answer = client.request(method, f"{origin}{prefix}/{route}")
            assert answer.status_code == 403, (method, route, prefix)
            assert token not in answer.text
    assert client.get(f"{origin}/{token}", follow_redirects=True).text == client.get("").text


def test_a_foreign_host_or_origin_is_refused(client, address):
    port = urlsplit(address).port
    foreign = [{"Host": host} for host in (f"example.test:{port}", f"127.0.0.1.example.test:{port}", "127.0.0.1", "")]
    foreign += [{"Origin": origin} for origin in ("http://example.test", "null", f"http://127.0.0.1:{port + 1}")]
    for method, route in ROUTES:
        for headers in foreign:
            assert client.request(method, route, headers=headers).status_code == 403, (route, headers)
    for host in (f"127.0.0.1:{port}", f"localhost:{port}"):
        assert client.get("api/folder", headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_the_page_may_load_nothing_from_outside_and_cannot_be_framed(client):
    policy = client.get("").headers["Content-Security-Policy"]
    assert "default-src 'self'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


@pytest.fixture
def ways_out(shoot, tmp_path):
    """Ids of folders that are outside. Each holds secret.png."""
    outside = write_photo(tmp_path / "shoot-private/secret.png").parent
    (shoot / "linked").symlink_to(outside)
    (shoot / "linked.png").symlink_to(outside / "secret.png")
    (shoot / "loop").symlink_to("loop")
    (shoot / "twisted").symlink_to("loop/../linked")
    (outside / "back.png").symlink_to(write_photo(shoot / "own.png"))
    return ["../shoot-private", "%2E%2E%2Fshoot-private", str(outside), "linked", "twisted", "a/../../shoot-private"]


def test_nothing_outside_the_folder_is_read(client, ways_out):
    for photo in [f"{folder}/secret.png" for folder in ways_out] + ["linked.png", "linked/back.png", "own.png%00"]:
        for route in (
            "card",
            "photo",
            "prepare",
            "mask/photo",
            "before",
            "after",
            "saved",
            "noise",
            "delivery-size",
            "mask/photo-region",
        ):
            assert client.get(f"api/{route}", params={"photo": photo, **REGION}).status_code == 403, (route, photo)
        order = {"photo": photo, "photos": [photo], "kind": "mask", **REGION}
        masking = ("prompts", "overlay", "region", "depth/overlay", "depth/region", "save")
        for route in ("batches", *(f"mask/{each}" for each in masking)):
            assert client.post(f"api/{route}", json=order).status_code == 403, (route, photo)
    for folder in ways_out:
        for route in ("folder", "survey"):
            assert client.get(f"api/{route}", params={"folder": folder}).status_code == 403
    listing = client.get("api/folder", params={"deep": True}).json()
    assert (listing["folders"], [photo["name"] for photo in listing["shots"]]) == ([], ["own.png"])
    assert client.get("%2E%2E/guard.py").status_code == 404


def test_nothing_outside_the_folder_is_written(client, ways_out, shoot, tmp_path):
    outside, content = tmp_path / "shoot-private", (shoot / "own.png").read_bytes()
    secret = (outside / "secret.png").read_bytes()
    for folder in ways_out:
        assert client.put("api/upload", params={"folder": folder, "name": "a.png"}, content=content).status_code == 403
    for folder in ("../shoot-private", str(outside), "linked", "linked/new"):
        assert client.post("api/batches", json={"photos": ["own.png"], "subfolder": folder}).status_code == 403
    for name in ("../a.xmp", "../a.png", "linked/a.png", "..\\a.png", str(outside / "a.png"), ".hidden.png", "a\0.png"):
        assert client.put("api/upload", params={"name": name}, content=content).status_code == 400
    (shoot / "own_denoise.tif").symlink_to(outside / "new.tif")
    assert run_batch(client, "own.png")["results"] == ["own_denoise_1.tif"]
    assert client.put("api/upload", params={"name": "linked.png"}, content=content).json()["name"] == "linked_1.png"
    assert (names_in(outside), (outside / "secret.png").read_bytes()) == (["back.png", "secret.png"], secret)


def test_a_mirrored_subfolder_or_a_sidecar_is_not_written_through_a_link(client, shoot, tmp_path):
    (outside := tmp_path / "private").mkdir()
    write_photo(shoot / "day/a.png")
    (shoot / "clean").mkdir()
    (shoot / "clean/day").symlink_to(outside)
    (shoot / "a.xmp").symlink_to(outside / "a.xmp")
    assert run_batch(client, "day/a.png", subfolder="clean")["counts"] == {"failed": 1}
    assert client.put("api/upload", params={"name": "a.xmp"}, content=b"<x/>").is_client_error
    assert names_in(outside) == []


def test_the_page_cannot_give_an_option_that_names_a_file(client, shoot, tmp_path):
    write_photo(shoot / "a.png")
    files = dict.fromkeys(("mask", "compare", "assume_profile", "model", "output"), str(tmp_path / "x.png"))
    job = run_batch(client, "a.png", **files)
    assert (job["recipe"], job["results"]) == ({"task": "denoise", "subfolder": ""}, ["a_denoise.tif"])


def test_links_that_appear_while_a_batch_waits_lead_nowhere(client, shoot, tmp_path, monkeypatch):
    secret = write_photo(tmp_path / "private/secret.png")
    write_photo(shoot / "a.png")
    with holding(monkeypatch, Network, "apply") as arrived:
        for order in ({}, {"subfolder": "later"}, {"photos": ["later.png", "a.png"], "strength": 50}):
            client.post("api/batches", json={"photos": ["a.png"]} | order).raise_for_status()
        assert arrived.wait(60)
        (shoot / "later").symlink_to(secret.parent)
        (shoot / "later.png").symlink_to(secret)
    _, into_link, from_link = wait_for_jobs(client)
    assert (into_link["error"], names_in(secret.parent)) == ("later: leads outside the opened folder", ["secret.png"])
    assert from_link["counts"] == {"failed": 1, "done": 1}


@pytest.mark.parametrize("name", ["alias.png.xmp", "alias_01.png.xmp"])
def test_a_link_within_the_folder_works_but_a_sidecar_from_outside_does_not(client, shoot, tmp_path, name):
    (shoot / "alias.png").symlink_to(write_photo(shoot / "day/a.png"))
    assert client.get("api/photo", params={"photo": "alias.png"}).json()["width"] == 32
    write_photo(tmp_path / "elsewhere.png", rating=5)
    (shoot / name).symlink_to(tmp_path / "elsewhere.png.xmp")
    reason = "alias.png: its sidecar leads outside the opened folder"
    assert client.get("api/card", params={"photo": "alias.png"}).json() == {"problem": reason}
    assert run_batch(client, "alias.png")["problems"] == [{"status": "failed", "reason": reason}]


def test_a_model_is_never_a_path_or_an_address(client, shoot, models, mirror, monkeypatch, tmp_path):
    write_photo(shoot / "a.png")
    (models / "blur").rename(tmp_path / "stray")
    monkeypatch.chdir(tmp_path)
    for model in ("stray", str(tmp_path / "stray"), f"{mirror.url}/a.dtmodel"):
        assert client.get("api/after", params={"photo": "a.png", "model.denoise": model, **REGION}).is_client_error
        preset = {"name": "a", "recipe": {"task": "denoise", "models": {"denoise": f"./{model}"}}}
        assert client.post("api/presets/save", json=preset).is_client_error
        assert client.post("api/batches", json={"photos": ["a.png"], "models": {"denoise": model}}).is_client_error
        assert client.post("api/models", json={"id": model, "action": "install"}).is_client_error
    assert client.post("api/settings", json={"key": "paths", "value": str(tmp_path)}).status_code == 400
    assert (mirror.requests, client.get("api/jobs").json()) == ([], {"batches": [], "downloads": []})


def test_uploads_have_a_stated_limit(client, shoot, tmp_path, monkeypatch):
    content = write_photo(tmp_path / "a.png").read_bytes()
    assert client.get("api/folder").json()["upload_limit"] == 512 * 2**20
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", len(content))
    monkeypatch.setattr(guard, "MAX_REQUEST_BYTES", 100)
    for declared_or_not in (content + b"!", iter([content, b"!"])):
        answer = client.put("api/upload", params={"name": "a.png"}, content=declared_or_not)
        assert (answer.status_code, "limit" in answer.json()["error"]) == (413, True)
    assert client.post("api/batches", json={"photos": ["a.png"] * 100}).status_code == 413
    assert list(shoot.iterdir()) == []
    assert client.put("api/upload", params={"name": "a.png"}, content=content).status_code == 200


def test_an_upload_is_a_photo_and_replaces_nothing(client, shoot, tmp_path):
    original = write_photo(shoot / "a.png").read_bytes()
    other = write_photo(tmp_path / "b.png", seed=1).read_bytes()
    for name, content in (("a.html", other), ("a.jpg", b"<script>"), ("a.nef", b""), ("a" * 300 + ".png", other)):
        assert client.put("api/upload", params={"name": name}, content=content).is_client_error
    assert client.put("api/upload", params={"name": "a.png"}, content=other).json()["name"] == "a_1.png"
    assert {path.name: path.read_bytes() for path in shoot.iterdir()} == {"a.png": original, "a_1.png": other}


def test_an_upload_leaves_a_file_alone_that_arrives_meanwhile(client, shoot, tmp_path):
    def slowly():
        yield write_photo(tmp_path / "a.png").read_bytes()
        while not names_in(shoot):
            time.sleep(0.01)
        (shoot / "a.png").write_text("from the card")

    assert client.put("api/upload", params={"name": "a.png"}, content=slowly()).json()["name"] == "a_1.png"
    assert names_in(shoot) == ["a.png", "a_1.png"]
    assert (shoot / "a.png").read_text() == "from the card"
    assert (shoot / "a_1.png").read_bytes() == (tmp_path / "a.png").read_bytes()


def test_any_name_works(client, shoot):
    names = ["100% & more #1?.png", "%2E%2E.png", "日本語 +.png", os.fsdecode(b"caf\xe9.png"), "line\nbreak.png"]
    for name in names:
        write_photo(shoot / name)
    listed = client.get("api/folder").json()["shots"]
    assert {photo["id"] for photo in listed} == {quote(os.fsencode(name)) for name in names}
    assert all(client.get("api/card", params={"photo": photo["id"]}).json()["thumbnail"] for photo in listed)
    assert run_batch(client, *(photo["id"] for photo in listed))["counts"] == {"done": len(names)}
