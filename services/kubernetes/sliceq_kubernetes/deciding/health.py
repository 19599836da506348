"""What is reported of a Node."""

from collections import Counter
from collections.abc import Iterable, Mapping

from sliceq.hosts.cluster import ClusterPool
from sliceq.hosts.messages import BadChip, Health
from sliceq.model.causes import Cause
from sliceq_kubernetes.deciding.objects import Node, Pod

_FOREIGN = "a pod that has no grant uses it"


def health_of(node: Node | None, pool: ClusterPool, pods: Iterable[Pod], held: Mapping[str, Iterable[int]]) -> Health:
    """`held` are the chips that are granted there, by workload. Any use beyond that is kept from being granted."""
    if node is None or not node.is_ready:
        problem = "its Node is not ready" if node else "the cluster has no such Node"
        return Health(problem=problem, cause=Cause.NODE_NOT_READY)
    used = Counter[str | None]()
    for pod in pods:
        if pod.is_live:
            used[pod.key] += pod.chips.get(pool.resource, 0)
    foreign = (used - Counter({key: len(list(chips)) for key, chips in held.items()})).total()
    taken = {chip for chips in held.values() for chip in chips}
    # Only the count matters. The scheduler gives out the lowest numbers first.
    chips = sorted(range(pool.chips_per_host), key=lambda chip: (chip in taken, -chip))[:foreign]
    return Health(
        accelerators=node.chips.get(pool.resource, 0),
        bad_chips=tuple(BadChip(chip=chip, cause=Cause.FOREIGN_PROCESS, reason=_FOREIGN) for chip in chips),
        problem="its Node is cordoned" if node.is_cordoned else None,
        cause=Cause.NODE_CORDONED if node.is_cordoned else None,
    )
