"""The Python client. Names load on first use, so that `connection` needs no pydantic."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sliceq.api.activities import ActivitiesView, QueueActivitiesView
    from sliceq.api.views import EventView, FleetView, HostView, ResourceView
    from sliceq.client.client import Client
    from sliceq.client.connection import DEFAULT_PROJECT, DEFAULT_URL

__all__ = [
    "DEFAULT_PROJECT",
    "DEFAULT_URL",
    "ActivitiesView",
    "Client",
    "EventView",
    "FleetView",
    "HostView",
    "QueueActivitiesView",
    "ResourceView",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sliceq.client' has no attribute {name!r}")
    modules = (importlib.import_module(f"{__name__}.{each}") for each in ("connection", "client"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
