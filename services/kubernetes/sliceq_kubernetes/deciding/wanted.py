"""The request that a workload needs."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from sliceq.api.queued_resources import queued_resource
from sliceq.hosts.cluster import SIZES_KEY, WANTED_BYTES, WORKLOAD_KEY, ClusterPool, Wanted
from sliceq.model import limits
from sliceq.model.errors import Code, Refused, quoted, some
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.model.resource import Tier
from sliceq.model.sizes import memory_text
from sliceq.parsing.documents import suggest
from sliceq.parsing.typed_times import Unreadable, seconds_in
from sliceq.parsing.written_types import exact_type
from sliceq_kubernetes.deciding import marks
from sliceq_kubernetes.deciding.quantities import CPU, MEMORY, MILLICORES, TOO_MUCH, Amounts, largest
from sliceq_kubernetes.deciding.workloads import Workload


class _Nodes(NamedTuple):
    chips: int
    number: int
    requests: Amounts
    """Of each pod."""


def _wrong(problem: str) -> Refused:
    return Refused(Code.INVALID_ARGUMENT, problem)


def wanted_by(workload: Workload, location: str, pools: Mapping[str, ClusterPool], allowed: frozenset[str]) -> Wanted:
    """`allowed` are its namespace's projects. Raises `Refused`."""
    meta = workload.meta
    if allowed.isdisjoint((workload.project, EVERY_OTHER_PROJECT)):
        problem = f"namespace {meta.namespace} may not use the project {quoted(workload.project)}"
        raise _wrong(f"{problem}; its annotation {marks.PROJECTS} lists {some(sorted(allowed)) or 'none'}")
    if unknown := sorted(meta.marks.keys() - marks.KNOWN):
        raise _wrong(f"{unknown[0]} means nothing; {suggest(unknown[0], [marks.PREFIX + s for s in marks.SETTINGS])}")
    if workload.problem:
        raise _wrong(workload.problem)
    settings = {key.removeprefix(marks.PREFIX): value for key, value in meta.marks.items()}
    pool = _pool(workload, settings.get("pool"), pools)
    nodes = _nodes(workload, pool, pools[pool], _flag(settings, "any-block"))
    body = queued_resource(
        exact_type(pool, nodes[0].chips),
        nodes=nodes[0].number,
        queue=settings.get("queue"),
        qos=settings.get("qos"),
        tier=_tier(settings.get("tier", Tier.ON_DEMAND)),
        reservation=settings.get("reservation"),
        priority=_priority(settings.get("priority")),
        requeue=True,
        borrow=_flag(settings, "borrow"),
        resumable=_flag(settings, "resumable"),
        max_run=_run_limit(settings.get("for")),
        tags=settings.get("tags", "").replace(",", " ").split(),
        placement=settings.get("placement"),
        same_rack=_flag(settings, "same-rack"),
        metadata={WORKLOAD_KEY: workload.key, SIZES_KEY: workload.sizes},
    )
    for each in nodes[1:]:
        body["tpu"]["nodeSpec"] += queued_resource(exact_type(pool, each.chips), nodes=each.number)["tpu"]["nodeSpec"]
    for spec, each in zip(body["tpu"]["nodeSpec"], nodes, strict=True):
        spec["resources"] = _resources(each.requests)
    if len(msgspec.json.encode(body)) > WANTED_BYTES:
        raise _wrong(f"its request is past {WANTED_BYTES // limits.KIB} KiB; shorten its sliceq annotations")
    return Wanted(name=workload.request_in(location), namespace=meta.namespace, queued_resource=body)


def _resources(requests: Amounts) -> dict[str, int | str]:
    """Rounded up, so that the pod fits. Both are always named, or the request would get its chips' share."""
    if wrong := [name for name, amount in requests.items() if amount >= TOO_MUCH]:
        raise _wrong(f"a pod's {wrong[0]} is not a quantity that a Node could have; write one such as 8, 500m or 16Gi")
    cores, mib = math.ceil(requests[CPU] / MILLICORES), math.ceil(requests[MEMORY] / limits.MIB)
    return {"cores": cores or "none", "memory": memory_text(mib or 1)}


def _pool(workload: Workload, name: str | None, pools: Mapping[str, ClusterPool]) -> str:
    if name is not None and name not in pools:
        raise _wrong(f"sliceq/pool: this cluster has no pool {quoted(name)}; {suggest(name, pools)}")
    asked = {resource for each in workload.sets for resource in each.chips}
    if len(kinds := asked.intersection(pool.resource for pool in pools.values())) > 1:
        raise _wrong(f"a request is for one pool, and its pods need {' and '.join(sorted(kinds))}")
    offered = {each: pool.resource for each, pool in pools.items() if name in (None, each)}
    fitting = [each for each, resource in offered.items() if resource in asked]
    if not fitting:
        raise _wrong(f"no container has a limit for {' or '.join(sorted(set(offered.values())))}")
    if len(fitting) > 1:
        raise _wrong(f"it needs the label sliceq/pool: one of {some(fitting)}")
    return fitting[0]


def _nodes(workload: Workload, name: str, pool: ClusterPool, any_block: bool) -> list[_Nodes]:
    """Their shares of hosts are one for each pod, in the order of its sets."""
    sets = [(each.chips[pool.resource], each) for each in workload.sets if pool.resource in each.chips]
    if (most := max(chips for chips, _ in sets)) > pool.chips_per_host:
        raise _wrong(f"a pod needs {most} of {pool.resource}, and the hosts of pool {name} have {pool.chips_per_host}")
    is_one_slice = workload.kind is None or workload.kind.is_one_slice
    if is_one_slice and not any_block and all(chips == pool.chips_per_host for chips, _ in sets):
        return [_Nodes(sum(chips * each.pods for chips, each in sets), 1, largest(each.requests for _, each in sets))]
    return [
        _Nodes(chips * each.pods, each.slices, each.requests)
        if chips == pool.chips_per_host and not any_block
        else _Nodes(chips, each.pods * each.slices, each.requests)
        for chips, each in sets
    ]


def _flag(settings: dict[str, str], name: str) -> bool:
    if (text := settings.get(name, "false")) not in ("true", "false"):
        raise _wrong(f"{marks.PREFIX}{name}: {quoted(text)} is neither true nor false")
    return text == "true"


def _tier(text: str) -> Tier:
    if text not in list(Tier):
        raise _wrong(f"sliceq/tier: {quoted(text)} is none of {', '.join(Tier)}")
    return Tier(text)


def _priority(text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise _wrong(f"sliceq/priority: {quoted(text)} is not a whole number")
    return None if text is None else int(text)


def _run_limit(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if 0 < (seconds := seconds_in(text)) <= limits.DURATION_SECONDS:
            return seconds
    except Unreadable:
        pass
    raise _wrong(f"sliceq/for: {quoted(text)} is not a run limit such as 90m or 6h")
