"""Places a request on the best hosts by some measure, without ranking the whole fleet each time."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import Any

from sliceq.core.index.layout import HostSet, Layout, host_set, numbers_in
from sliceq.core.placement.result import Packing, needs_by_host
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
            return _on_shortest_prefix(order, len(needs_by_host(packing)), place) or packing
    return None


def _on_shortest_prefix(order: list[int], likely: int, place: Callable[[HostSet], Packing | None]) -> Packing | None:
    """As many hosts as it is `likely` to need often do, and a search that succeeds is the dear kind."""
    on_first = cache(lambda count: place(host_set(order[:count])))
    low, high = 0, len(order)
    if 0 < likely <= high and on_first(likely):
        low, high = 0 if on_first(likely - 1) else likely, likely
    return on_first(bisect_left(range(len(order)), True, low, high, key=lambda count: bool(on_first(count))))
