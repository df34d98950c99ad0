"""Optional dependencies, imported on use."""

import gc
import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say which extra brings it."""
    # A large import otherwise sets off a search of all torch's objects, which takes longer.
    collects = gc.isenabled()
    gc.disable()
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). "
            f"Install the '{extra}' extra: pip install 'noisyfilter[{extra}]'"
        ) from error
    finally:
        if collects:
            gc.enable()
