"""Stand-ins for readers that misbehave. A helper process imports this module."""

import os
import signal
import threading

from metol.batch.workers.loading import load
from metol.web.shoot.reading import facts_of


def crashes_on_cursed_ids(folder, photo_ids):
    if "cursed.jpg" in photo_ids:
        os.kill(os.getpid(), signal.SIGKILL)
    return facts_of(folder, photo_ids)


def hangs_on_cursed(source, *arguments):
    if source.stem == "cursed":
        source.with_suffix(".reached").touch()
        threading.Event().wait()
    return load(source, *arguments)
