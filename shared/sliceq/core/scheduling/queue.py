"""The requests that wait in a pool, grouped by shape so that a pass decides once for each shape."""

from typing import NamedTuple

from sortedcontainers import SortedList

from sliceq.model.resource import Resource
from sliceq.model.times import Millis

Shape = tuple[int, ...]


class Ticket(NamedTuple):
    """Sorts in the order of service."""

    lowness: int
    arrival: Millis
    first_seq: int
    name: str


def _shape(resource: Resource) -> Shape:
    return tuple(sorted(node.chips for node in resource.spec.nodes))


def _ticket(resource: Resource) -> Ticket:
    return Ticket(-resource.spec.priority, resource.spec.arrival, resource.first_seq, resource.name)


class Queue:
    def __init__(self) -> None:
        self.lines: dict[Shape, SortedList[Ticket]] = {}

    def add(self, resource: Resource) -> None:
        shape = _shape(resource)
        if shape not in self.lines:
            self.lines[shape] = SortedList()
        self.lines[shape].add(_ticket(resource))

    def remove(self, resource: Resource) -> None:
        shape = _shape(resource)
        self.lines[shape].remove(_ticket(resource))
        if not self.lines[shape]:
            del self.lines[shape]
