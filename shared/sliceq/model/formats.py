"""Format levels. A system at one level stores nothing that a release which reads only that level could not."""

from itertools import compress
from operator import attrgetter
from typing import assert_never

from msgspec import to_builtins

from sliceq.model.commands import (
    AgentReports,
    ApplyFleet,
    Checkpoint,
    Command,
    Create,
    Delete,
    Release,
    Renew,
    RequestCommand,
    Requeue,
    Reset,
    SetHost,
    Update,
    UpdateNode,
)
from sliceq.model.errors import Code, Error
from sliceq.model.fleet import Fleet
from sliceq.model.names import is_address, split_name

FIRST = 1
LATEST = 2

# The level from which each rule is on.
ADDRESSES_AS_PROJECTS = 2
CAUSES = 2
NODE_UPDATES = 2
OPPORTUNITY_COUNTERS = 2
STOP_TIMEOUTS = 2
WHO_ENDED_IT = 2
PAST_ATTEMPTS = 2
ABRIDGED_CLAIMS = 2
JOBS = 2
SHARING = 2

_SPEC_FOR_SHARING = ("borrow", "resumable", "paused", "alternatives")
_sharing_of = attrgetter(*_SPEC_FOR_SHARING)
_FLEET_FOR_SHARING = {
    *("usageHalfLifeSeconds", "groups", "maintenance"),
    *("defaultRunSeconds", "minRunSeconds", "turnSeconds", "lendSeconds", "cost"),
    *("group", "spotQuota", "maxPriority", "shareBetweenOwners", "ownersOnly", "perOwner"),
}


def needed_for(command: Command) -> tuple[int, str]:
    """The lowest level at which it can be stored, and the field that asks for that."""
    for address in filter(is_address, _projects_in(command)):
        return ADDRESSES_AS_PROJECTS, f"{command.verb}: the name of project {address}"
    if field := _field_for_jobs(command):
        return JOBS, field
    if field := _field_for_sharing(command):
        return SHARING, field
    match command:
        case Requeue() | AgentReports() | Update() | Checkpoint():
            return max(JOBS, SHARING), command.verb
        case SetHost() if command.cause is not None:
            return CAUSES, "setHost.cause"
        case UpdateNode():
            return NODE_UPDATES, command.verb
        case Create() if command.spec.stop_timeout is not None:
            return STOP_TIMEOUTS, "create.queuedResource.scheduling.stopTimeout"
        case Release() if command.stopped_attempt is not None:
            return STOP_TIMEOUTS, "release.stoppedAttempt"
        case Create() | Release() | Renew() | Reset() | Delete() | ApplyFleet() | SetHost():
            return FIRST, command.verb
        case _:
            assert_never(command)


def _field_for_jobs(command: Command) -> str | None:
    fields: dict[str, object] = {}
    if isinstance(command, Create):
        fields = {
            "create.queuedResource.job": command.spec.job,
            "create.queuedResource.array": command.array,
            "create.queuedResource.scheduling.after": command.after,
            "create.queuedResource.scheduling.notify": command.spec.notify,
            "create.seal": command.seal,
        }
    elif isinstance(command, SetHost):
        fields = {"setHost.chips": command.chips}
    elif isinstance(command, ApplyFleet):
        fields = _fleet_fields_for_jobs(command.fleet)
    return next(compress(fields, fields.values()), None)


def _fleet_fields_for_jobs(fleet: Fleet) -> dict[str, object]:
    return {
        "applyFleet: the agent driver": any(pool.has_agents for pool in fleet.pools.values()),
        "applyFleet: chip": any(pool.chip for pool in fleet.pools.values()),
        "applyFleet: jobRetentionSeconds": fleet.job_retention_seconds is not None,
    }


def _field_for_sharing(command: Command) -> str | None:
    if command.as_admin:
        return "asAdmin"
    if isinstance(command, Create):
        field = next(compress(_SPEC_FOR_SHARING, _sharing_of(command.spec)), None)
        return field and f"create.queuedResource.scheduling.{field}"
    if isinstance(command, ApplyFleet):
        fleet = command.fleet
        parts = (fleet, *fleet.pools.values(), *(fleet.projects or {}).values())
        stored = {key for part in parts for key in to_builtins(part)}  # defaults are left out
        return next((f"applyFleet: {key}" for key in sorted(stored & _FLEET_FOR_SHARING)), None)
    return None


def _projects_in(command: Command) -> list[str]:
    if isinstance(command, ApplyFleet):
        return [*(command.fleet.projects or ()), *(each.project for each in command.fleet.reservations.values())]
    return [split_name(command.name).project] if isinstance(command, RequestCommand) else []


def refusal_at(level: int | None, command: Command) -> Error | None:
    """A new system has no level until its first provisioner has started."""
    if level == LATEST:
        return None
    needed, field = needed_for(command)
    if needed <= (level or FIRST):
        return None
    if level is None:
        return Error(
            Code.UNAVAILABLE, f"{field}: no provisioner has started on this system yet; try again once one has"
        )
    cure = "once every service is updated, an operator runs `sliceq upgrade`"
    return Error(
        Code.FAILED_PRECONDITION, f"{field}: needs format {needed}, but this system is at format {level}; {cure}"
    )
