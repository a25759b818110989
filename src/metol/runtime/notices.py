"""Warnings that a batch would otherwise repeat for every session."""

import logging
from functools import lru_cache


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    logging.getLogger("metol").warning("%s", message)
