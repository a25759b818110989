"""Runs one fuzzer under atheris. It carries on past a finding, and keeps one input for each place that failed."""

import argparse
import faulthandler
import gc
import hashlib
import logging
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import zlib
from pathlib import Path
from types import FunctionType

import metol

_PACKAGE = str(Path(metol.__file__).parent)
_CPU_SECONDS_AN_INPUT = 10
_RESIDENT_MEGABYTES = 2048
_ADDRESS_SPACE = 8 << 30
_EDGES = (0, 1, 2, 3, 4, 5, 8, 16, 255, 2**15, 2**16 - 1, 2**16, 2**30, 2**31 - 1, 2**31, 2**32 - 1)


class Hang(BaseException):
    """Not an Exception, so that a reader cannot report it as a damaged file."""


def attempt(check, content, folder):
    """Raises whatever is a finding."""
    try:
        check(content, folder)
    except metol.MetolError as error:
        if isinstance(error.__context__, MemoryError):
            raise MemoryError from error


def goes_all_the_way(content):
    """Writing a result costs several times as much as reading, so one input in three gets that far."""
    return zlib.crc32(content) % 3 == 0


def overwrite(content, chance):
    """Changes a few numbers and moves nothing, since an insertion would spoil every later offset."""
    changed = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        width = chance.choice((1, 1, 2, 4))
        start = chance.randrange(max(len(content) // width, 1)) * width
        number = chance.choice((chance.choice(_EDGES), chance.getrandbits(32))) % 256**width
        changed[start : start + width] = number.to_bytes(width, chance.choice(("little", "little", "big")))
    return bytes(changed)


def main(name, seeds, check, watched, mutate=overwrite):
    """Coverage of the modules whose names start with `watched` guides the search."""
    parser = argparse.ArgumentParser(prog=f"python -m fuzz.{name}")
    parser.add_argument("inputs", nargs="*", type=Path, help="findings to run again, in place of a search")
    parser.add_argument("--seconds", type=float, default=180, help="of processor time")
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="metol-fuzz-"))
    os.environ["METOL_HOME"] = str(folder / "home")
    os.environ["OMP_NUM_THREADS"] = "1"  # On tiny inputs, LibRaw's threads only wait for each other.
    logging.disable()
    faulthandler.enable()
    try:
        for path in arguments.inputs:
            attempt(check, path.read_bytes(), folder)
        if not arguments.inputs:
            _Search(Path("build/fuzz", name), check, mutate, folder).run(seeds(folder), watched, arguments.seconds)
    finally:
        shutil.rmtree(folder)


class _Search:
    def __init__(self, results, check, mutate, folder):
        self.results, self.check, self.mutate, self.folder = results, check, mutate, folder
        self.latest = folder / "latest"  # All that is left if a library takes the process down.
        self.places = set()
        self.runs = 0

    def run(self, seeds, watched, seconds):
        import atheris

        corpus = self.results / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        for seed in seeds:
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        # Metol imports late, so the code to watch is there only after some seeds have run.
        for seed in seeds[:: len(seeds) // 20 + 1]:
            attempt(self.check, seed, self.folder)
        for function in gc.get_objects():
            is_ours = type(function) is FunctionType and function.__code__.co_filename.startswith(_PACKAGE)
            if is_ours and function.__module__.startswith(watched) and "<" not in function.__code__.co_qualname:
                atheris.instrument_func(function)

        def mutated(content, max_size, seed):
            chance = random.Random(seed)
            changed = self.mutate(content, chance) if chance.random() < 0.8 else atheris.Mutate(content, max_size)
            return changed[:max_size]

        print(f"After a crash, its input is {self.latest}", flush=True)
        resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
        signal.signal(signal.SIGPROF, _interrupt)
        self.deadline = time.process_time() + seconds
        flags = [f"-rss_limit_mb={_RESIDENT_MEGABYTES}", "-timeout=900", f"-artifact_prefix={self.results}/"]
        atheris.Setup([sys.argv[0], *flags, "-len_control=0", str(corpus)], self.run_one, custom_mutator=mutated)
        atheris.Fuzz()

    def run_one(self, content):
        self.latest.write_bytes(content)
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_AN_INPUT)
        try:
            attempt(self.check, content, self.folder)
        except (Exception, Hang) as error:
            self.keep(content, error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        self.runs += 1
        if time.process_time() > self.deadline:
            print(f"{self.runs} inputs, {len(self.places)} findings", flush=True)
            shutil.rmtree(self.folder)
            os._exit(bool(self.places))  # atheris never returns.

    def keep(self, content, error):
        frames = traceback.extract_tb(error.__traceback__)
        last = [frame for frame in frames if frame.filename.startswith(_PACKAGE)][-1:] or frames[-1:]
        place = f"{type(error).__name__}-{Path(last[0].filename).stem}-{last[0].lineno}"
        if place not in self.places:
            self.places.add(place)
            (self.results / place).write_bytes(content)
            print(
                f"Finding: {self.results / place}", *traceback.format_exception(error, limit=-4), sep="\n", flush=True
            )


def _interrupt(*_):
    raise Hang
