"""sliceq: a queue for scarce accelerators. What is exported here is the public Python API."""

import importlib
from typing import TYPE_CHECKING, Any

from sliceq.model.errors import Code, Ended, ErrorReason, Refused, SliceqError, TimedOut, Unavailable
from sliceq.model.fleet import HostState
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Tier
from sliceq.model.status import Status
from sliceq.model.waiting import WaitReason

if TYPE_CHECKING:
    from sliceq.api.activities import ActivitiesView, QueueActivitiesView
    from sliceq.api.views import EventView, FleetView, HostView, ResourceView
    from sliceq.client import Client

__all__ = [
    "ActivitiesView",
    "Client",
    "Code",
    "Ended",
    "ErrorReason",
    "EventView",
    "FleetView",
    "HostState",
    "HostView",
    "QueueActivitiesView",
    "Reason",
    "Refused",
    "ResourceView",
    "SliceqError",
    "State",
    "Status",
    "Tier",
    "TimedOut",
    "Unavailable",
    "WaitReason",
]

_LOADED_ON_FIRST_USE = {
    "ActivitiesView": "sliceq.api.activities",
    "Client": "sliceq.client",
    "EventView": "sliceq.api.views",
    "FleetView": "sliceq.api.views",
    "HostView": "sliceq.api.views",
    "QueueActivitiesView": "sliceq.api.activities",
    "ResourceView": "sliceq.api.views",
}
"""So that importing the core brings in no HTTP, and importing the client no pydantic."""


def __getattr__(name: str) -> Any:
    if name not in _LOADED_ON_FIRST_USE:
        raise AttributeError(f"module 'sliceq' has no attribute {name!r}")
    return getattr(importlib.import_module(_LOADED_ON_FIRST_USE[name]), name)
