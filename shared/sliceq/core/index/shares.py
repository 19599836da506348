"""One pool's tree of shares, with the chips that count against each: held, claimed, or on hold for it."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from sliceq.core.index.needs import needs_of
from sliceq.core.index.owners import OwnerIn, Owners, is_charged
from sliceq.model.causes import Cause
from sliceq.model.fleet import Fleet, OwnerLimits, Project
from sliceq.model.resource import Resource, Tier
from sliceq.model.shares import ShareKind, ShareName, path_of
from sliceq.model.sizes import Chips, HostSize, largest_part, summable

_SPARE_SHARES = 4096


class Charge(NamedTuple):
    """What a request counts as, in chips."""

    quota: Chips
    """Its chips; or with none, its part of its hosts."""
    share: Chips
    """Its largest part of each host."""


class Limit(NamedTuple):
    share: "Share"
    cause: Cause
    most: int
    tiers: tuple[Tier, ...]
    owner: OwnerIn | None = None
    """Set for a `perOwner` limit."""

    def needs(self, chips: Chips) -> Chips:
        return 1 if self.cause is Cause.OWNER_RUNNING else chips

    def covers(self, queue: str | None, qos: str | None) -> bool:
        """Whether the share's requests of that queue and qos count against it."""
        return (
            self.owner is None
            or self.owner.title.startswith("project ")
            or self.owner.title in (f"queue {queue}", f"qos {qos}")
        )


def _per_owner(share: "Share", key: OwnerIn, own: OwnerLimits, pool: str) -> list[Limit]:
    limits = (Cause.OWNER_CHIPS, own.chips.get(pool)), (Cause.OWNER_RUNNING, own.running)
    return [Limit(share, cause, most, tuple(Tier), key) for cause, most in limits if most is not None]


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
        self.charged: dict[Tier, Chips] = dict.fromkeys(Tier, 0)
        """Against its quotas."""
        self.weighed: dict[Tier, Chips] = dict.fromkeys(Tier, 0)
        """In fair share."""
        self.busy: dict[Tier, set[Share]] = {tier: set() for tier in Tier}
        """Those of its children that have any."""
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
        terms = fleet.project(name.project or name.name) or Project(1)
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
        self.own_limits = [Limit(self, cause, most, tiers) for cause, most, tiers in limits if most is not None]
        if name.kind is ShareKind.OWNER and terms.per_owner:
            self.own_limits = _per_owner(self, OwnerIn(f"project {name.project}", name.name), terms.per_owner, pool)


def ranked_together(leaf: Share) -> Share:
    """The share whose requests go by priority and arrival."""
    return leaf.parent if leaf.parent and leaf.parent.ranks_its_owners else leaf


class Shares:
    def __init__(self, pool: str, fleet: Fleet, owners: Owners, largest_host: HostSize) -> None:
        """A request that has no hosts yet is measured against the largest, and so are those that count beside it."""
        self._largest_host = largest_host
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

    def charge_of(self, resource: Resource) -> Charge:
        host = self._largest_host
        quota: Chips = 0
        share: Chips = 0
        for need in needs_of(resource):
            part = need.chips
            if not need.is_plain:
                hosts = max(1, need.chips // host.chips)
                part = hosts * largest_part(host, need.chips_on(host), *need.cores_and_memory_on(host))
            quota, share = quota + (summable(need.chips) or part), share + part
        return Charge(quota, share)

    def update(self, old: Resource | None, new: Resource | None) -> None:
        for resource, by in ((old, -1), (new, 1)):
            if resource and is_charged(resource):
                tier, charge = resource.tier, self.charge_of(resource)
                for share in self.of(resource).path:
                    share.charged[tier] += by * charge.quota
                    share.weighed[tier] += by * charge.share
                    assert share.parent is not None
                    (set.add if share.weighed[tier] else set.discard)(share.parent.busy[tier], share)
                    if share.own_limits and by > 0:
                        share.charges[resource.first_seq] = resource
                    elif share.own_limits:
                        del share.charges[resource.first_seq]

    def limits_of(self, resource: Resource, tier: Tier) -> list[Limit]:
        """Its queue's and its qos's, and then those of its path through the tree, from its leaf up."""
        leaf, spec = self.of(resource), resource.spec
        if not (spec.policy and self._owners.are_limited):
            return leaf.limits[tier]
        queues = [(title, each.per_owner) for title, each in self._fleet.queue_and_qos(spec.queue, spec.qos)]
        own = (_per_owner(leaf, OwnerIn(title, resource.owner or ""), it, self._pool) for title, it in queues if it)
        return [*(limit for limits in own for limit in limits), *leaf.limits[tier]]

    def charges(self, limit: Limit) -> Mapping[int, Resource]:
        """The requests that count against it, and perhaps some of other tiers."""
        if limit.owner is None:
            return limit.share.charges
        charged = self._owners.charged.get(limit.owner, {})
        if limit.cause is Cause.OWNER_RUNNING:
            return charged
        return {seq: each for seq, each in charged.items() if each.spec.pool == self._pool}

    def used(self, limit: Limit) -> Chips:
        if limit.cause is Cause.OWNER_RUNNING:
            return len(self.charges(limit))
        if limit in limit.share.own_limits:
            return sum(map(limit.share.charged.__getitem__, limit.tiers))
        return sum(self.charge_of(each).quota for each in self.charges(limit).values())

    def forget_idle(self, waiting: Container[Share]) -> None:
        """Any project may ask, and any owner, so the tree could grow without end."""
        if len(self._leaves) > self._most:
            kept = {name: each for name, each in self._by_name.items() if each in waiting or any(each.charged.values())}
            self._by_name, self._leaves, self._most = kept, {}, 2 * len(kept) + _SPARE_SHARES
