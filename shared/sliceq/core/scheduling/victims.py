"""Chooses whom to preempt: a proved placement, little lost work, and nobody who could be spared."""

from collections.abc import Iterator
from typing import NamedTuple

from sliceq.core.scheduling.demand import Demand
from sliceq.core.scheduling.judge import Outlook
from sliceq.core.scheduling.layout import HostSet
from sliceq.core.scheduling.packing import Packing
from sliceq.core.scheduling.pool import PoolIndex
from sliceq.core.scheduling.shortlist import on_best_hosts, shortlists
from sliceq.core.scheduling.tenancy import lost_work, yields
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource
from sliceq.model.times import Millis

Cost = tuple[float, float]
"""Lost work, then the number of requests preempted."""


class Preemption(NamedTuple):
    packing: Packing
    victims: list[Resource]
    """They include requests that are leaving already, and cost nothing."""


class VictimSearch:
    def __init__(self, pool: PoolIndex, demand: Demand, allowed: HostSet, now: Millis) -> None:
        self._pool = pool
        self._demand = demand
        self._allowed = allowed
        self._now = now
        self._firm, self._yielding_hosts = pool.tenancy.without_yielding()

    def run(self) -> Preemption | None:
        proposals = {tuple(victim.name for victim in victims): victims for victims in self._proposals()}
        proved = [preemption for victims in proposals.values() if (preemption := self._prove(victims))]
        return min(proved, key=lambda preemption: self._cost(preemption.victims), default=None)

    def _cost(self, victims: list[Resource], shared: bool = False) -> Cost:
        """With `shared`, a victim's cost is spread over its hosts."""
        parts = [(victim, 1 / len(victim.placement) if shared else 1) for victim in victims]
        return (
            sum(lost_work(victim, self._now) * part for victim, part in parts),
            sum(part for victim, part in parts if victim.state is not State.SUSPENDING),
        )

    def _proposals(self) -> Iterator[list[Resource]]:
        """A victim with several hosts is dear if one of them is needed and cheap if all are, so both are tried."""
        views = [(Outlook.NOW, self._allowed)]
        if self._demand.constraint:  # the victims' own tags may be what is in the way
            views.append((Outlook.EMPTIED, self._allowed & self._firm.idle))
        for outlook, allowed in views:
            if not self._pool.finder.on(self._firm, self._demand, allowed, outlook):
                continue
            for shared in (False, True):
                needs: dict[int, int] = {}
                for shares in self._on_cheapest_hosts(outlook, allowed, shared) or ():
                    for host, chips in shares:
                        needs[host] = needs.get(host, 0) + chips.bit_count()
                if outlook is Outlook.EMPTIED:
                    needs = dict.fromkeys(needs, self._pool.layout.chips_per_host)
                yield list({v.name: v for host, chips in needs.items() for v in self._to_free(host, chips)}.values())

    def _on_cheapest_hosts(self, outlook: Outlook, allowed: HostSet, shared: bool) -> Packing | None:
        pool, sizes = self._pool, self._demand.sizes
        chips = min(sizes[0], pool.layout.chips_per_host)
        victims = pool.tenancy.cheapest_to_preempt(self._now)
        leaders = (pool.layout.numbers[member.host] for victim in victims for member in victim.placement)
        useful = allowed & self._yielding_hosts & self._firm.with_room(sizes[-1])
        untouched = allowed & ~self._yielding_hosts
        return on_best_hosts(
            shortlists(pool.layout, leaders, useful, sum(map(pool.config.hosts_for, sizes))),
            lambda host: self._cost(self._to_free(host, chips), shared),
            lambda hosts: pool.finder.on(self._firm, self._demand, hosts | untouched, outlook),
        )

    def _to_free(self, host: int, chips: int) -> list[Resource]:
        """The cheapest victims that leave that many of the host's chips free, or as many as can be."""
        capacity, tenancy = self._pool.capacity, self._pool.tenancy
        tenants = sorted(filter(yields, tenancy.on(host)), key=lambda tenant: tenant.first_seq)
        if chips == capacity.layout.chips_per_host:
            return tenants
        cheapest: dict[int, list[Resource]] = {min(chips, capacity.free[host]): []}
        for tenant in tenants:
            gain = (tenancy.chips_of(tenant, host) & ~capacity.promised[host]).bit_count()
            for free, victims in list(cheapest.items()):
                more = min(chips, free + gain)
                if more not in cheapest or self._cost([*victims, tenant]) < self._cost(cheapest[more]):
                    cheapest[more] = [*victims, tenant]
        return cheapest[max(cheapest)]

    def _prove(self, victims: list[Resource]) -> Preemption | None:
        """Takes them all out for a trial, then puts back each that is not in the way, dearest first."""
        pool = self._pool
        for victim in victims:
            pool.vacate(victim)
        packing, needed = pool.finder.now(self._demand, self._allowed), []
        for victim in sorted(victims, key=lambda victim: (self._cost([victim]), -victim.first_seq), reverse=True):
            pool.occupy(victim)
            if packing and (spared := pool.finder.now(self._demand, self._allowed)):
                packing = spared
            elif packing:
                pool.vacate(victim)
                needed.append(victim)
        for victim in needed:
            pool.occupy(victim)
        return Preemption(packing, needed) if packing and needed else None
