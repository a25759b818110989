"""The delegate that runs image layers on our own kernels.

Layers are fused into a `Program` that holds for any image size. For one size, a `Schedule` orders its rows
and places them in an arena. An `Engine` runs that from a source of rows to a sink.
"""

from metol.runtime.delegates.native.delegate import NativeDelegate

__all__ = ["NativeDelegate"]
