import pytest


@pytest.fixture
def saved(tmp_path):
    """Put bytes in a file, by default under a name that says nothing of their format."""

    def save(content, name="photo.dat"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save
