"""sliceq: a queue for scarce accelerators. What is exported here is the public Python API."""

from typing import TYPE_CHECKING, Any

from sliceq.model.errors import Code, Ended, Refused, SliceqError, TimedOut, Unavailable
from sliceq.model.fleet import HostState
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Tier
from sliceq.model.status import Status
from sliceq.model.waiting import WaitReason

if TYPE_CHECKING:
    from sliceq.client import ActivitiesView, Client, EventView, FleetView, HostView, QueueActivitiesView, ResourceView

__all__ = [
    "ActivitiesView",
    "Client",
    "Code",
    "Ended",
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


def __getattr__(name: str) -> Any:
    """The client loads on first use, so that importing the core brings in no HTTP."""
    if name not in __all__:
        raise AttributeError(f"module 'sliceq' has no attribute {name!r}")
    import sliceq.client

    return getattr(sliceq.client, name)
