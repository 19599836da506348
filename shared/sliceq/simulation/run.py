"""A whole workload through the simulator."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

from sliceq.model.cloudevents import encode_event, encode_unsequenced_refusal
from sliceq.model.errors import Refused
from sliceq.model.events import Event, Refusal, StateChanged
from sliceq.model.fleet import Fleet
from sliceq.model.lifecycle import Reason
from sliceq.model.names import split_name
from sliceq.model.times import Millis
from sliceq.parsing.records import Identity
from sliceq.simulation.simulator import RESTART, Simulator
from sliceq.simulation.summary import Summary
from sliceq.simulation.workload import Arrival, Malformed


def run_workload(
    fleets: dict[str, Fleet],
    arrivals: Iterable[Arrival],
    log: BinaryIO | None,
    warn: Callable[[str], None],
    restart: Millis = RESTART,
) -> Summary:
    """Writes the events to `log` as JSON Lines, and tells `warn` of each refusal and hopeless request."""
    summary = Summary()
    line, subject = 0, None

    def observe(event: Event) -> None:
        summary.observe(event)
        if log:
            log.write(encode_event(event) + b"\n")
        if trouble := _trouble_in(event, subject):
            warn(f"line {line}: {trouble}")

    def refuse_outside_any_log(identity: Identity, cause: Refused) -> None:
        summary.refused += 1
        warn(f"line {line}: refused: {cause}")
        if log:
            refusal = encode_unsequenced_refusal(
                id_=f"line/{line}",
                service="simulation",
                time=simulator.now,
                subject=identity.subject,
                request_id=identity.request_id,
                error=cause.error,
            )
            log.write(refusal + b"\n")

    simulator = Simulator(fleets, observe, restart=restart)
    for at, line, command, duration in arrivals:  # noqa: B007 (the functions above read `line`)
        simulator.advance(at)
        if isinstance(command, Malformed):
            refuse_outside_any_log(*command)
            continue
        subject = command.subject
        summary.durations[subject] = duration
        try:
            simulator.submit(command, duration)
        except Refused as cause:
            refuse_outside_any_log(Identity(command.subject, None, command.retry.id if command.retry else None), cause)
    simulator.advance()
    if why := _why_it_stopped(simulator):
        warn(f"the clock stopped {why}, and the results leave out what would follow")
    return summary


def _trouble_in(event: Event, latest: str | None) -> str | None:
    """`latest` is the subject of the last command. Any other request fails for a cause that is not on its line."""
    fact = event.data
    if isinstance(fact, Refusal):
        return f"refused: {fact.error.message}"
    if not isinstance(fact, StateChanged) or event.subject != latest:
        return None
    if fact.error and fact.reason is Reason.UNSATISFIABLE:
        return f"{split_name(event.subject).id} can never start: {fact.error.problem}"
    return None


def _why_it_stopped(simulator: Simulator) -> str | None:
    if simulator.takes_turns_for_ever:
        return "since resumable requests that nothing ends would take turns for ever"
    return "at the year 9000" if simulator.has_run_out_of_time else None
