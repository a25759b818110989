"""Neural photo restoration, and the inference runtime under it.

The names in `__init__.pyi` are the whole public interface; every submodule is private.
They load on first use, so that importing the package is quick and starts no runtime.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
