"""The Python client, and the JSON of the HTTP API. Names load on first use, so that `connection` needs no pydantic."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sliceq.client.activity_views import ActivitiesView, QueueActivitiesView
    from sliceq.client.client import Client
    from sliceq.client.connection import DEFAULT_PROJECT, DEFAULT_URL
    from sliceq.client.views import EventView, FleetView, HostView, ResourceView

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
