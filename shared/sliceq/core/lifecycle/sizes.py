"""Keeps a request's records within what Kafka takes. One that outgrew that would stop its provisioner for ever."""

from bisect import bisect_right
from functools import cache
from itertools import accumulate

from msgspec import Raw, json

from sliceq.core.index.pool import PoolIndex
from sliceq.model import limits
from sliceq.model.resource import Resource, Spec

_FIXED_BYTES = 80 * limits.KIB
"""For a full history, an error, the windows of the longest constraint, names, times and one victim."""
_MEMBER_BYTES = len('{"node":"","host":"","chips":[]},')
_LISTED_BYTES = len('"",')
_FAILED_STARTS = 3
_ATTEMPT_BYTES = len('{"attempt":1000000,"hosts":[""]},')
_ENDING_BYTES = 3 * limits.ID_LENGTH + len(
    '"preemptor":"projects//locations//queuedResources/","lost":"","exitCode":-2147483648,"signal":-2147483648,'
)
_LISTS_FOR_AGENTS = 3
"""The hosts that are starting, running and idle."""
_FAULTY_BYTES = 2 * limits.FAULTY_HOSTS * (limits.HOST_NAME_LENGTH + _LISTED_BYTES)


@cache
def _chips_bytes(chips: int, per_host: int) -> int:
    return sum(len(f"{chip},") for chip in range(per_host)[-chips:])


def largest_record(spec: Spec, queued_resource: Raw, pool: PoolIndex, failed_hosts: tuple[str, ...] = ()) -> int:
    """The most bytes that it can take until it next joins the queue. A hold or claim stands in for a placement."""
    config, name, placement, hosts = pool.config, pool.layout.longest_name, 0, 0
    for node in spec.nodes:
        count = config.hosts_for(node.chips)
        placement += count * (_MEMBER_BYTES + len(node.id) + name + _chips_bytes(node.chips, config.chips_per_host))
        hosts += count
    host_list = hosts * (name + _LISTED_BYTES)
    failed = max(_FAILED_STARTS * host_list, len(json.encode(failed_hosts)) + host_list)
    size = _FIXED_BYTES + len(queued_resource) + len(json.encode(spec)) + placement + failed + host_list
    if config.has_agents:
        size += _LISTS_FOR_AGENTS * host_list + 2 * limits.WORK_REPORT_BYTES + _FAULTY_BYTES
    return size + host_list + _earlier_attempts_bytes(name)


def _earlier_attempts_bytes(host_name: int) -> int:
    hosts = limits.REMEMBERED_HOSTS * (host_name + _ATTEMPT_BYTES)
    return hosts + limits.REMEMBERED_ENDINGS * (host_name + _ENDING_BYTES)


def largest_record_of(resource: Resource, pool: PoolIndex) -> int:
    more = len(json.encode(resource.node_updates)) + (len(json.encode(resource.awaits)) if resource.awaits else 0)
    return largest_record(resource.spec, resource.queued_resource, pool, resource.failed_hosts) + more


def size_problem(size: int, record_bytes: int) -> str | None:
    if size <= record_bytes:
        return None
    return (
        f"with its hosts, its record could take {size // limits.KIB + 1:,} KiB, past the limit of "
        f"{record_bytes // limits.KIB:,} KiB of this system's topics; ask for fewer hosts, or send less metadata"
    )


def victims_that_fit(
    names: tuple[str, ...], preemptor: Resource, pool: PoolIndex, record_bytes: int
) -> tuple[str, ...]:
    spare = record_bytes - largest_record_of(preemptor, pool)
    sizes = list(accumulate(len(name) + _LISTED_BYTES for name in names))
    return names[: max(1, bisect_right(sizes, spare))]


def in_events(counters: tuple[str, ...]) -> list[tuple[str, ...]]:
    most = limits.COUNTERS_PER_EVENT
    return [counters[start : start + most] for start in range(0, len(counters), most)]
