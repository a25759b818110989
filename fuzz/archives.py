"""Model packages as zip and tar files: opening, reading and unpacking."""

import contextlib
import shutil
import tarfile
import zipfile

from fuzz import driver
from metol.store.contents import open_contents
from metol.store.package import open_package
from tests.store import samples

_BLOCK = tarfile.BLOCKSIZE


def seeds(folder):
    members = samples.files() | {"notes/é" + "n" * 120: b"text"}
    zips = [samples.zipped(members), samples.zipped(members, "", zipfile.ZIP_STORED)]
    plain = samples.tarred(members).rstrip(b"\0") + bytes(2 * _BLOCK)
    return [*zips, plain, *(samples.tarred(members, compression=name) for name in ("gz", "bz2", "xz"))]


def check(content, folder):
    path, room = samples.saved(folder, content), folder / "room"
    package = open_package(path)
    package.digest()
    for stem in package.stems:
        package.graph(stem)
    shutil.rmtree(room, ignore_errors=True)
    # The installer reports what the file system refuses.
    with open_contents(path) as contents, contextlib.suppress(OSError):
        contents.copy_to(room / "unpacked")
        assert [entry.name for entry in room.iterdir()] == ["unpacked"]


def mutate(content, chance):
    """Mends a tar's checksums, or no changed header would be read."""
    changed = bytearray(driver.overwrite(content, chance))
    for start in range(0, len(changed) - _BLOCK, _BLOCK):
        if changed[start + 257 : start + 262] == b"ustar":
            if chance.random() < 0.2:
                changed[start + 156] = chance.choice(b"0157SLKxg")
            changed[start + 148 : start + 156] = b" " * 8
            changed[start + 148 : start + 155] = b"%06o\0" % sum(changed[start : start + _BLOCK])
    return bytes(changed)


if __name__ == "__main__":
    driver.main("archives", seeds, check, ("metol.store",), mutate)
