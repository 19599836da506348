"""The operators' commands."""

from sliceq.core.lifecycle import attempts, deadlines, fleet_checks, hosts, maintenance, verbs
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.state.location_state import is_unfinished
from sliceq.model import formats
from sliceq.model.commands import ApplyFleet, SetSignIn
from sliceq.model.events import Acknowledged, ClockSetBack, FleetApplied, FormatRaised, Restored, SignInChanged
from sliceq.model.names import location_subject
from sliceq.model.times import SECOND, Millis

_LEAST_JUMP = 10_000_000
_MOST_EVENTS_A_SECOND = 1000
"""On average since the export. Since the jump grows with time, a second restore lands past the first as well."""


def apply_fleet(decision: Decision, command: ApplyFleet) -> None:
    location = decision.location
    fleet_checks.check(location, command, decision.now, decision.settings.record_bytes)
    decision.emit(command.subject, FleetApplied(command.fleet, None if location.seq else formats.CURRENT))
    hosts.follow_fleet(decision)
    for resource in sorted(filter(is_unfinished, location.resources.values()), key=lambda each: each.first_seq):
        deadlines.review_standing(decision, resource)
    maintenance.clear_hosts(decision)
    attempts.fail_the_impossible(decision)


def set_sign_in(decision: Decision, command: SetSignIn) -> None:
    is_bound = command.name in decision.location.sign_ins
    changes = is_bound if command.sub is None else not is_bound
    decision.emit(command.subject, SignInChanged(command.name, command.sub) if changes else Acknowledged())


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
