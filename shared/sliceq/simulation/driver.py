"""What the `simulated` driver does with an order, live and in a simulation alike."""

import hashlib

from sliceq.model.commands import Report
from sliceq.model.fleet import SimulatedDriver
from sliceq.model.resource import Action, Order, Resource
from sliceq.model.times import Millis, from_seconds


def simulated_outcome(driver: SimulatedDriver, resource: Resource, order: Order) -> tuple[Millis, Report]:
    """How long the order takes, and how it ends. Only starts fail; the seed is the attempt."""
    seconds = driver.start_seconds * (order.action is not Action.STOP)
    seconds += driver.stop_seconds * (order.action is not Action.START)
    seed = hashlib.sha256(f"{resource.name} {resource.attempt}".encode()).digest()
    if order.action is Action.START and int.from_bytes(seed[:6]) / 2**48 < driver.failure_rate:
        host = resource.placement[int.from_bytes(seed[6:10]) % len(resource.placement)].host
        return from_seconds(seconds), Report(resource.name, order.seq, (host,), "simulated failure")
    return from_seconds(seconds), Report(resource.name, order.seq)
