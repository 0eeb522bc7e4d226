"""Optional dependencies, imported on use."""

from importlib import import_module
from typing import Any

from marginalize.errors import MarginalizeError

_EXTRAS = {"flint": "proof", "pandas": "fits", "matplotlib": "plot"}


def require(module: str) -> Any:
    """Import an optional module, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        raise MarginalizeError(
            f'this needs {package}: run pip install ".[{_EXTRAS[package]}]" in the marginalize checkout'
        ) from None
