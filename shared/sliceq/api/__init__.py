"""The API's JSON, defined once for the server and every client."""

import importlib
from types import ModuleType

_VIEWS = ("activities", "shares", "views")


def __getattr__(name: str) -> ModuleType:
    """`api.views` and the like load on first use, since pydantic takes longer to load than a short command to run."""
    if name not in _VIEWS:
        raise AttributeError(f"module 'sliceq.api' has no attribute {name!r}")
    return importlib.import_module(f"sliceq.api.{name}")
