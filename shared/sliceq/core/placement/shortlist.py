"""Places a request on the best hosts by some measure, without ranking the whole fleet each time."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from sliceq.core.index.layout import HostSet, Layout, host_set, numbers_in
from sliceq.core.placement.result import Packing
from sliceq.model.constraint import Scope

SHORTLIST_HOSTS = 64
_LOOKED_AT = 1024
_LEADING_GROUPS = 4


def shortlists(layout: Layout, leaders: Iterable[int], hosts: HostSet, needed: int) -> Iterator[HostSet]:
    """Ever wider parts of `hosts`: the first leaders, the racks and blocks of the very first, and all."""
    size = max(SHORTLIST_HOSTS, 4 * needed)
    if hosts.bit_count() > size:
        first = list(islice((h for h in islice(leaders, _LOOKED_AT + size) if hosts >> h & 1), size))
        yield (listed := host_set(first))
        for scope in (Scope.RACK, Scope.BLOCK):
            for host in first[:_LEADING_GROUPS]:
                listed |= layout.around(host, scope) & hosts
            yield listed
    yield hosts


def on_best_hosts(
    lists: Iterable[HostSet], rank: Callable[[int], Any], place: Callable[[HostSet], Packing | None]
) -> Packing | None:
    """In the first list that has room, the placement whose worst host ranks best."""
    for hosts in lists:
        if packing := place(hosts):
            order = sorted(numbers_in(hosts), key=rank)
            count = bisect_left(range(len(order)), True, key=lambda n: bool(place(host_set(order[:n]))))
            return place(host_set(order[:count])) or packing
    return None
