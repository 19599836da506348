"""The gauges of groups and projects. Owners have none, since there is no bound on their number."""

from collections import defaultdict
from functools import cache

from sliceq.core.state.usage import recent_use
from sliceq.model.fleet import Fleet
from sliceq.model.resource import Resource
from sliceq.model.shares import ShareKind, ShareName, Usage, path_of, share_of_usage
from sliceq.model.times import SECOND, Millis, from_seconds

Values = dict[tuple[str, ...], float]
Samples = dict[str, Values]


def share_samples(fleet: Fleet, resources: list[Resource], usage: dict[str, Usage], now: Millis) -> Samples:
    @cache
    def path(project: str) -> list[ShareName]:
        return [share for share in path_of(fleet, project, None) if share.kind is not ShareKind.OWNER]

    held: Values = defaultdict(int)
    borrowed: Values = defaultdict(int)
    for resource in resources:
        pool, chips = resource.spec.pool, resource.spec.chips if resource.placement else 0
        borrowed[resource.project, pool] += chips if resource.borrowing else 0
        for share in path(resource.project):
            held[pool, resource.tier, share.kind, share.name] += chips
    half_life, recent = from_seconds(fleet.usage_half_life_seconds), Values()
    for id_, record in usage.items():
        if (share := share_of_usage(id_)).kind is not ShareKind.OWNER:
            recent[*id_.split("/")[:2], share.kind, share.name] = recent_use(record, half_life, now) / SECOND
    shares = {key[2:] for key in (*held, *recent)}
    terms = {key: fleet.groups.get(key[1]) if key[0] == ShareKind.GROUP else fleet.project(key[1]) for key in shares}
    return {
        "sliceq_borrowed_chips": borrowed,
        "sliceq_share_chips": held,
        "sliceq_share_recent_chip_seconds": recent,
        "sliceq_share_weight": {key: each.weight for key, each in terms.items() if each},
    }
