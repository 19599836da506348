"""Ways to break the scheduler: in a file of `sliceq.core`, one text is put in the place of another."""

from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
CORE = Path("shared/sliceq/core")


class Break(NamedTuple):
    file: str
    right: str
    wrong: str


BREAKS = {
    "weights do not count": Break("policy/order.py", "HELD_FOR) / weight", "HELD_FOR)"),
    "priority is upside down": Break("index/line.py", "Rank(-resource.spec.priority", "Rank(resource.spec.priority"),
    "spot is served first": Break("policy/order.py", "TIERS = tuple(Tier)", "TIERS = tuple(Tier)[::-1]"),
    "a place in the queue leaves out chips ahead": Break("policy/lineup.py", "self._use(ahead)", "self._use(0)"),
    "quota is one chip too large": Break(
        "policy/quota.py", "self._left(limit, resource) < 0", "self._left(limit, resource) < -1"
    ),
    "quota is never kept for an older request": Break("policy/quota.py", "if self._is_owed(line, limit):", "if False:"),
    "quota is that of the first pool": Break("index/shares.py", "terms.quota.get(pool)", "terms.quota.get('gpu')"),
    "a hold keeps nobody out": Break("policy/limits.py", "if owner != asker]", "if False]"),
    "a gap may be overrun": Break("index/reservations.py", "gone_at > cutoff.time", "gone_at > cutoff.time + 1000"),
    "the oldest never gets the hold": Break("policy/holds.py", "OLDEST_GETS_EVERY = 4", "OLDEST_GETS_EVERY = 10**9"),
    "a hold does not keep tags away": Break("policy/limits.py", "_zones(pool.hold_tag_zones, asker, tags)", "0"),
    "on-demand work is preempted": Break(
        "index/preemptible.py", "level = standing.level if standing else 0", "level = 1"
    ),
    "a drained chip is granted": Break("index/capacity.py", "self.drained[host] = chips & self.all_chips", "pass"),
    "chips do not wait for agents": Break("lifecycle/attempts.py", "progress.running if action", "() if action"),
    "an array has no limit": Break("lifecycle/dependencies.py", "array.parallel is None or", "True or"),
    "a cut-off pool is evicted": Break("lifecycle/hosts.py", "_FEWEST_FOR_AN_OUTAGE = 3", "_FEWEST_FOR_AN_OUTAGE = 99"),
    "past use is forgotten": Break("policy/order.py", "return (recent + (charged", "return (0 + (charged"),
    "a borrower never becomes safe": Break("policy/passes.py", "if pool.borrowers:", "if False:"),
    "the least run time does not count": Break("index/preemptible.py", "standing and standing.protected", "False"),
    "any alternative is as good": Break("policy/acting.py", "_preferred(decision, resource) or", "None or"),
    "work runs into maintenance": Break("index/reservations.py", "if now < w.start]", "if False]"),
    "no victim is spared": Break("policy/victims.py", "packing, needed = self._spare(victims, packing)", "pass"),
    "the dearest victims are taken": Break("policy/victims.py", "sum(cost_of(victim,", "-sum(cost_of(victim,"),
    "a victim's limit is forgotten": Break(
        "lifecycle/attempts.py", "resource.ends_at <= decision.now and", "False and"
    ),
    "hosts that are not UP are used": Break(
        "index/pool.py", "self.layout.numbers[host], up)", "self.layout.numbers[host], True)"
    ),
    "freed chips wake nobody": Break(
        "index/pool.py", "self.queue.all_awake = self.capacity_changed", "self.capacity_changed"
    ),
    "a window ends a second early": Break(
        "state/windows.py", "else window.since + delay", "else window.since + delay - 1000"
    ),
    "a shared miss counts twice": Break("state/fold.py", "(1, fact.next_offer)", "(2, fact.next_offer)"),
    "giving up is taken for a proof": Break("placement/search.py", "ANYWHERE) is False", "ANYWHERE) is not True"),
    "a bound rules out an exact fit": Break(
        "placement/bounds.py", "usable < self._chips_from", "usable <= self._chips_from"
    ),
    "a shared tag stays private": Break("index/queue.py", "if other and other.name in", "if False and other.name in"),
    "postponed requests get no pass": Break(
        "policy/passes.py", "if postponed.lines and postponed.next_pass", "if False and postponed.next_pass"
    ),
    "without backfill, work passes": Break(
        "policy/passes.py", "self._barred |= pool.reservations.open_to(shape)", "pass"
    ),
}
