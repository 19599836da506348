"""One pool's tree of shares, with the chips that count against each: held, claimed, or on hold for it."""

from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

from sliceq.model.causes import Cause
from sliceq.model.fleet import Fleet, Project
from sliceq.model.resource import Resource, Tier
from sliceq.model.shares import ShareKind, ShareName, path_of

_SPARE_SHARES = 4096


def is_charged(resource: Resource | None) -> bool:
    return resource is not None and bool(resource.placement or resource.claim or resource.hold is not None)


class Limit(NamedTuple):
    share: "Share"
    cause: Cause
    most: int
    tiers: tuple[Tier, ...]

    def needs(self, chips: int) -> int:
        return 1 if self.cause is Cause.OWNER_RUNNING else chips


class Share:
    """A group, a project or an owner. The root has no name."""

    def __init__(self, name: ShareName | None, parent: "Share | None", pool: str, fleet: Fleet) -> None:
        self.name, self.parent = name, parent
        self.path: tuple[Share, ...] = (self, *parent.path) if parent else ()
        """From itself up, without the root."""
        self.weight = 1.0
        self.ranks_its_owners = False
        """Its owners have limits, but go by priority and arrival."""
        self.own_limits: list[Limit] = []
        self.charged = dict.fromkeys(Tier, 0)
        self.charges: dict[int, Resource] = {}
        """By the `seq` of each one's creation; kept only where there is a limit."""
        self.usage_ids = {tier: name.usage_id(pool, tier) if name else "" for tier in Tier}
        if name:
            self._take_terms(name, pool, fleet)
        self.limits = {
            tier: [it for share in self.path for it in share.own_limits if tier in it.tiers] for tier in Tier
        }
        """Of its whole path, from itself up."""

    @property
    def takes_turns_with_teammates(self) -> bool:
        return self.name is not None and self.name.kind is ShareKind.OWNER and not self.path[1].ranks_its_owners

    def _take_terms(self, name: ShareName, pool: str, fleet: Fleet) -> None:
        terms, every = fleet.project(name.project or name.name) or Project(1), tuple(Tier)
        limits: list[tuple[Cause, int | None, tuple[Tier, ...]]] = []
        if name.kind is ShareKind.GROUP:
            self.weight = fleet.groups[name.name].weight
            limits = [(Cause.GROUP_QUOTA, fleet.groups[name.name].quota.get(pool), (Tier.ON_DEMAND,))]
        elif name.kind is ShareKind.PROJECT:
            self.weight, self.ranks_its_owners = terms.weight, not terms.share_between_owners
            limits = [
                (Cause.PROJECT_QUOTA, terms.quota.get(pool), (Tier.ON_DEMAND,)),
                (Cause.SPOT_QUOTA, terms.spot_quota.get(pool), (Tier.SPOT,)),
            ]
        elif own := terms.per_owner:
            limits = [(Cause.OWNER_CHIPS, own.chips.get(pool), every), (Cause.OWNER_RUNNING, own.running, every)]
        self.own_limits = [Limit(self, cause, most, tiers) for cause, most, tiers in limits if most is not None]


class Owners:
    """The requests of each owner who has limits, over all of a location's pools."""

    def __init__(self) -> None:
        self.running = Counter[ShareName]()
        self.queued = Counter[ShareName]()


class Shares:
    def __init__(self, pool: str, fleet: Fleet, owners: Owners) -> None:
        self.root = Share(None, None, pool, fleet)
        self._pool = pool
        self._fleet = fleet
        self._owners = owners
        self._by_name: dict[ShareName, Share] = {}
        self._leaves: dict[tuple[str, str | None], Share] = {}
        self._most = _SPARE_SHARES

    def of(self, resource: Resource) -> Share:
        return self._leaves.get((resource.project, resource.owner)) or self.leaf(resource.project, resource.owner)

    def leaf(self, project: str, owner: str | None) -> Share:
        share = self.root
        for name in path_of(self._fleet, project, owner):
            share = self.child(share, name)
        self._leaves[project, owner] = share
        return share

    def child(self, parent: Share, name: ShareName) -> Share:
        if name not in self._by_name:
            self._by_name[name] = Share(name, parent, self._pool, self._fleet)
        return self._by_name[name]

    def project(self, name: str) -> Share:
        return next(share for share in self.leaf(name, None).path if share.name == (ShareKind.PROJECT, name, ""))

    def __iter__(self) -> Iterator[Share]:
        return iter(self._by_name.values())

    def update(self, old: Resource | None, new: Resource | None) -> None:
        for resource, by in ((old, -1), (new, 1)):
            if resource and is_charged(resource):
                tier, chips = resource.tier, by * resource.spec.chips
                for share in self.of(resource).path:
                    share.charged[tier] += chips
                    if share.own_limits and by > 0:
                        share.charges[resource.first_seq] = resource
                    elif share.own_limits:
                        del share.charges[resource.first_seq]

    def used(self, limit: Limit) -> int:
        if limit.cause is Cause.OWNER_RUNNING:
            assert limit.share.name is not None
            return self._owners.running[limit.share.name]
        return sum(map(limit.share.charged.__getitem__, limit.tiers))

    def forget_idle(self, waiting: Container[Share]) -> None:
        """Any project may ask, and any owner, so the tree could grow without end."""
        if len(self._leaves) > self._most:
            kept = {name: each for name, each in self._by_name.items() if each in waiting or any(each.charged.values())}
            self._by_name, self._leaves, self._most = kept, {}, 2 * len(kept) + _SPARE_SHARES
