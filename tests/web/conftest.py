import threading
from contextlib import contextmanager

import httpx
import pytest

from metol.pipeline.network import Network
from metol.store.install import releases
from metol.store.settings_editing import set_setting
from metol.web.server import PageServer
from tests.store.install.release_server import serving_as_mirror
from tests.tasks.denoise.raw.models import write_package
from tests.tasks.small_models import blur, package, repeats


@pytest.fixture(scope="session")
def _shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def models(home, _shared_cache, monkeypatch):
    """A home of its own, in which small models with obvious answers are active. Returns its models folder."""
    folder = home / "models"
    folder.mkdir(parents=True)
    (home / "cache").symlink_to(_shared_cache)
    package(folder, name="blur", model=blur())
    package(folder, "upscale", name="repeat", model_x2=repeats(2), model_x4=repeats(4))
    write_package(folder / "raw-blur", blur=3)
    for task, model in {"denoise": "blur", "upscale": "repeat", "rawdenoise": "raw-blur"}.items():
        set_setting(f"active.{task}", model)
    # A test that forgets its server must fail, not reach the live service.
    monkeypatch.setattr(releases, "INDEX_HOST", "no-mirror:")
    monkeypatch.setattr(releases, "RELEASE_HOST", "no-mirror:")
    return folder


@pytest.fixture
def mirror(models, monkeypatch):
    with serving_as_mirror(monkeypatch) as server:
        yield server


@pytest.fixture
def shoot(tmp_path):
    (tmp_path / "shoot").mkdir()
    return tmp_path / "shoot"


class Address(str):
    """A page's address, whose server a test may `stop` early."""


@contextmanager
def serving(folder, port=0):
    server = PageServer(folder, port)
    thread = threading.Thread(target=server.run)
    thread.start()
    address = Address(server.address)
    address.stop = lambda: (server.stop(), thread.join())
    try:
        yield address
    finally:
        address.stop()


def connected(address):
    # Plain HTTP needs no certificates, and they are slow to load.
    return httpx.Client(base_url=str(address), trust_env=False, verify=False, timeout=120)


@pytest.fixture
def address(shoot, models):
    with serving(shoot) as served:
        yield served


@pytest.fixture
def client(address):
    with connected(address) as opened:
        yield opened


@pytest.fixture
def network_runs(monkeypatch):
    """The height and width of each picture that goes through a network."""
    runs, apply = [], Network.apply

    def counted(network, height, width, *arguments, **options):
        runs.append((height, width))
        return apply(network, height, width, *arguments, **options)

    monkeypatch.setattr(Network, "apply", counted)
    return runs
