"""A status with no tokens runs no jobs, unless it has --allow-unauthenticated: anyone could run anything."""

from collections.abc import Mapping

from msgspec.structs import replace

from sliceq.hosts.messages import Call
from sliceq.model.causes import Cause
from sliceq.model.commands import ApplyFleet, Command, Create, Rerun
from sliceq.model.errors import Code, Refused
from sliceq.model.fleet import Fleet

WHY_NOT = (
    "status has no tokens, so it runs no jobs; start it with --tokens FILE and --job-key FILE (see `sliceq token`), "
    "or with --allow-unauthenticated if all who can reach it may run anything on the hosts"
)


def refuse_work_for_agents(command: Command, fleets: Mapping[str, Fleet]) -> None:
    """A request with no job counts too, since `exec` runs commands in it."""
    if isinstance(command, Rerun):
        raise Refused(Code.FAILED_PRECONDITION, WHY_NOT, field=command.verb)
    if isinstance(command, ApplyFleet):
        pools = command.fleet.pools
    elif isinstance(command, Create) and (fleet := fleets.get(command.location)):
        asked = (fleet.pool_named(each.pool) for each in command.spec.variants())
        pools = {name: fleet.pools[name] for name in asked if name}
    else:
        return
    if with_agents := [name for name, pool in pools.items() if pool.has_agents]:
        raise Refused(Code.FAILED_PRECONDITION, f"pool {with_agents[0]} has agents, but {WHY_NOT}", field=command.verb)


def as_unfit(call: Call) -> Call:
    """Its host is then drained with the cause. It keeps its work, and is still heard."""
    if call.health.problem:
        return call
    return replace(call, health=replace(call.health, problem=WHY_NOT, cause=Cause.NO_TOKENS))
