"""Neural photo restoration, and the inference runtime under it.

The names in `__all__` are the whole public interface; every submodule is private.
They load on first use, so that importing the package is quick and starts no runtime.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": (
        "Cancelled",
        "DownloadError",
        "MetolError",
        "ModelError",
        "NotSupported",
        "PhotoError",
        "ProviderError",
        "RunError",
        "SettingsError",
        "UsageError",
    ),
    "graph.operators": (
        "CustomOperator",
        "MissingOperatorsError",
        "OperatorRegistry",
        "OperatorValidationError",
        "TensorType",
        "custom_operator",
        "default_registry",
    ),
    "runtime.delegate": ("Delegate",),
    "runtime.hints": ("ProviderHints",),
    "runtime.plan": ("Partition", "Step"),
    "runtime.profiler": ("Profile", "Timing"),
    "runtime.tensors": ("TensorInfo",),
    "runtime.context": ("Context",),
    "runtime.session": ("Session",),
    "tasks.denoise": ("denoise",),
    "tasks.mask.masker": ("Masker",),
    "tasks.mask.selection": ("Selection",),
    "tasks.upscale": ("upscale",),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'metol' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"metol.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
