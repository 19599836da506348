"""Counts that prove, with no search, that a request's remaining nodes cannot fit."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import neg


class Bounds:
    """For nodes of so many whole chips each, in falling order, on hosts of `whole` chips."""

    def __init__(self, sizes: Sequence[int], whole: int) -> None:
        self._whole = whole
        self._first_part = bisect_right(sizes, -whole, key=neg)
        """The first node that is only a part of a host."""
        self._chips_from = [*accumulate(reversed(sizes), initial=0)][::-1]
        self._end_of = {size: index + 1 for index, size in enumerate(sizes) if 0 < size < whole}
        within_a_host, sums = (2 << whole) - 1, [1]
        for size in reversed(sizes[self._first_part :]):
            sums.append((sums[-1] | sums[-1] << size) & within_a_host)
        self._sums_from = sums[::-1]
        """For each part, a bit for every number of chips that some of those from it on add up to."""

    def rule_out(self, index: int, counts: list[int]) -> bool:
        """Of the nodes from `index` on, where `counts[n]` hosts have n chips free."""
        first = max(index, self._first_part)
        idle_left = counts[-1] - (self._chips_from[index] - self._chips_from[first]) // self._whole
        if idle_left < 0:
            return True
        rooms = [(free, hosts) for free, hosts in enumerate([*counts[:-1], idle_left]) if hosts]
        sums = self._sums_from[first - self._first_part]
        usable = sum(hosts * ((sums & (2 << free) - 1).bit_length() - 1) for free, hosts in rooms)
        return usable < self._chips_from[first] or any(
            sum(hosts * (free // size) for free, hosts in rooms) < end - first for size, end in self._end_of.items()
        )
