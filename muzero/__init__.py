"""Planning with learned models. The public API is `__init__.pyi` and `muzero.search.mctx_api`."""

import lazy_loader

__version__ = "0.1.0"

# Imported on first use, so that `--help` is quick and a worker can choose its core before JAX
# loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
