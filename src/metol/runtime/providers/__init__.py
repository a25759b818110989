"""Which providers exist, which of them work on this machine, and which one a request gets."""

from metol.runtime.providers.choice import choose_accelerator
from metol.runtime.providers.table import PROVIDER_NAMES, canonical_name

__all__ = ["PROVIDER_NAMES", "canonical_name", "choose_accelerator"]
