import pytest

import metol
from tests.tasks.mask.small_models import sam_package, segnext_package


@pytest.fixture(scope="package")
def sam(tmp_path_factory):
    return sam_package(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="package")
def segnext(tmp_path_factory):
    return segnext_package(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="package")
def masker(sam):
    with metol.Masker(sam, provider="cpu") as opened:
        yield opened


@pytest.fixture
def feeds(monkeypatch):
    """What every graph was fed, in order."""
    seen, run = [], metol.Session.run
    monkeypatch.setattr(metol.Session, "run", lambda session, given: seen.append(given) or run(session, given))
    return seen
