"""The Python client, and the JSON of the HTTP API."""

from sliceq.client.activity_views import ActivitiesView, QueueActivitiesView
from sliceq.client.client import DEFAULT_PROJECT, DEFAULT_URL, Client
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
