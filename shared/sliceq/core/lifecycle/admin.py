"""The operators' commands."""

from collections.abc import Collection

from sliceq.core.lifecycle import attempts, deadlines, hosts, maintenance, verbs
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.state.location_state import is_unfinished
from sliceq.model import formats
from sliceq.model.commands import ApplyFleet
from sliceq.model.errors import Code, Refused, some
from sliceq.model.events import ClockSetBack, FleetApplied, FormatRaised, Restored
from sliceq.model.fleet import Fleet, Pool
from sliceq.model.names import location_subject
from sliceq.model.times import SECOND, Millis

_LEAST_JUMP = 10_000_000
_MOST_EVENTS_A_SECOND = 1000
"""On average since the export. Since the jump grows with time, a second restore lands past the first as well."""


def check_spares_work(location: str, old: Fleet, new: Fleet, hosts_in_use: Collection[str]) -> None:
    """A new fleet evicts nobody: each host in use stays in its pool, with as many chips and with its agent."""

    def homes(fleet: Fleet) -> dict[str, tuple[str, int]]:
        return {host: (pool, fleet.pools[pool].chips_per_host) for host, pool in fleet.pool_of_hosts().items()}

    before, after = homes(old), homes(new)
    if stranded := sorted(host for host in hosts_in_use if before[host] != after.get(host)):
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"locations.{location}: hosts in use would be removed, or change pool or chipsPerHost: "
            f"{some(stranded)}; drain them, and apply again once their work has ended",
        )
    deserted = [name for name, pool in old.pools.items() if pool.has_agents and name in new.pools]
    deserted = [name for name in deserted if _agents_of(new.pools[name]) != _agents_of(old.pools[name])]
    if stranded := sorted(host for host in hosts_in_use if before[host][0] in deserted):
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"locations.{location}: hosts in use would lose their agents: {some(stranded)}; "
            "drain them, and apply again once their work has ended",
        )


def _agents_of(pool: Pool) -> tuple[bool, bool]:
    return pool.has_agents, pool.is_kubernetes


def apply_fleet(decision: Decision, command: ApplyFleet) -> None:
    location = decision.location
    in_use = {member.host for resource in location.resources.values() for member in resource.placement}
    check_spares_work(location.name, location.fleet, command.fleet, in_use)
    decision.emit(command.subject, FleetApplied(command.fleet, None if location.seq else formats.CURRENT))
    hosts.follow_fleet(decision)
    for resource in sorted(filter(is_unfinished, location.resources.values()), key=lambda each: each.first_seq):
        deadlines.review_standing(decision, resource)
    maintenance.clear_hosts(decision)
    attempts.fail_the_impossible(decision)


def set_clock_back(decision: Decision, to: Millis) -> None:
    location, decision.now = decision.location, to
    decision.emit(location_subject(location.name), ClockSetBack(location.time - to))
    verbs.restart_heartbeats(decision)
    hosts.restart_silences(decision)


def mark_restore(decision: Decision) -> None:
    """The lost system went on after its export, so `seq` jumps past all that it can have used since."""
    location = decision.location
    mark_format(decision)
    seq = location.seq + _LEAST_JUMP + (decision.now - location.time) * _MOST_EVENTS_A_SECOND // SECOND
    decision.state(location_subject(location.name), Restored(location.seq, seq=seq))


def mark_format(decision: Decision) -> None:
    """Says in an older release's log where this release's events begin, so that they fold by today's rules."""
    if decision.location.format < formats.CURRENT:
        decision.emit(location_subject(decision.location.name), FormatRaised(formats.CURRENT))
