"""What must be true of every grant and every wait, read plainly off the records. It asks the scheduler nothing."""

from sliceq import placement
from sliceq.model.times import to_rfc3339
from tests.support.constraints import Site, is_valid_gang

SITES = {
    host: Site(host[0], "far" if host[0] == "c" else "near", {"fast": "yes"} if host[0] in "bt" else {})
    for host in ["a1", "a2", "a3", "b1", "b2", "c1", "t1", "t2", "u1"]
}
CHIPS = 4

# Each placement, and what it demands until so many milliseconds after arrival.
_FOR_EVER = float("inf")
_DEMANDS = {
    "fast=yes": [(_FOR_EVER, "fast=yes")],
    "in,rack,t": [(_FOR_EVER, "in,rack,t")],
    "notin,node,all/t": [(_FOR_EVER, "notin,node,all/t")],
    "notin,rack,not-self/t": [(_FOR_EVER, "notin,rack,not-self/t")],
    "cardinality,rack,all/t,0,1": [(_FOR_EVER, "cardinality,rack,all/t,0,1")],
    "timed,8000,MILLISECONDS,in,rack,t": [(8000, "in,rack,t")],
    "timed,3,OPPORTUNITIES,fast=never": [],
    "DELAYED_OR(timed,2,OPPORTUNITIES,fast=never:timed,3000,MILLISECONDS,fast=yes:notin,node,t)": [
        (3000, "fast=yes"),
        (_FOR_EVER, "OR(fast=yes:notin,node,t)"),
    ],
}
PLACEMENTS = list(_DEMANDS)


def check_grant(state, resource, now):
    spec, fleet = resource.spec, state.fleet
    hosts = [part.host for part in resource.placement]
    holders = [each for each in state.resources.values() if each.placement and each.spec.pool == spec.pool]
    assert set(hosts) <= set(fleet.pools[spec.pool].hosts), "work stays in its pool"
    assert not set(hosts) & set(state.hosts), "work starts only on hosts that are UP"

    quota = fleet.projects[resource.project].quota.get(spec.pool)
    if resource.tier == "on-demand" and quota is not None:
        own = [each for each in holders if (each.project, each.tier) == (resource.project, resource.tier)]
        assert sum(each.spec.chips for each in own) <= quota, "quota is never exceeded"

    moment = to_rfc3339(now)
    current = [r for r in fleet.reservations.values() if (r.start or "") <= moment < (r.until or "9")]
    owners = [next((r.project for r in current if host in r.hosts), None) for host in hosts]
    if spec.tier != "spot":
        assert set(owners) == {resource.project if spec.tier == "reserved" else None}, "reserved hosts"

    claimed = {(p.host, c) for r in state.resources.values() if r.claim for p in r.claim.placement for c in p.chips}
    assert claimed.isdisjoint((p.host, c) for p in resource.placement for c in p.chips), "claimed chips are kept"

    demands = next((own for text, own in _DEMANDS.items() if placement.parse(text) == spec.constraint), [])
    demand = next((text for until, text in demands if now - spec.arrival < until), None)
    if demand and len(hosts) <= 5:
        others = [(p.host, tag) for r in holders if r is not resource for p in r.placement for tag in r.spec.tags]
        assert is_valid_gang(placement.parse(demand), hosts, spec.tags, others, SITES), "constraints hold at placement"


def check_nothing_waits_beside_room(state):
    """Of the plainest requests, on hosts to which no rule but their being free applies."""
    resources = list(state.resources.values())
    if any(each.claim or (each.hold and each.spec.constraint) for each in resources):
        return
    spoken_for = {host for r in state.fleet.reservations.values() for host in r.hosts} | set(state.hosts)
    spoken_for |= {host for window in state.fleet.maintenance.values() for host in window.hosts}
    spoken_for |= {host for each in resources for host in each.hold or ()}
    for each in resources:
        spec, pool = each.spec, state.fleet.pools[each.spec.pool]
        terms = state.fleet.projects[each.project]
        has_quota = (
            (spec.tier == "on-demand" and spec.pool in terms.quota)
            or terms.group
            or terms.spot_quota
            or terms.per_owner
        )
        is_plain = spec.chips <= CHIPS and not (spec.constraint or has_quota or spec.tier == "reserved")
        if (
            each.state == "WAITING_FOR_RESOURCES"
            and each.not_before is None
            and not spec.paused
            and is_plain
            and pool.backfill
        ):
            for host in set(pool.hosts) - spoken_for:
                taken = {chip for r in resources for part in r.placement if part.host == host for chip in part.chips}
                taken |= {drained.chip for drained in state.drained[host].chips} if host in state.drained else set()
                assert CHIPS - len(taken) < spec.chips, f"{each.name} waits, although {host} has room"
