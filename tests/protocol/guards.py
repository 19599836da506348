"""The protocol's guards, each with the patches that take it out of the running code."""

from typing import NamedTuple

from msgspec.structs import replace

from tests.support.patches import Patch, returns, wrap


class Guard(NamedTuple):
    patches: list[Patch]
    seed: int
    """One that notices. It only shortens the search, since any change to the product reshuffles a run."""


def _obey_any_replica(take, link, orders, *more):
    link._seq = orders.seq
    take(link, orders, *more)


def _offer_only_once(offer, reporter, location, news, *more):
    offered = vars(reporter).setdefault("offered", set())
    fresh = [each for each in news if str(each) not in offered]
    offered.update(map(str, fresh))
    offer(reporter, location, fresh, *more)


def _take_for_this_attempt(on_work_report, decision, report):
    resource = decision.location.resources.get(report.name)
    if resource and resource.progress:
        report = replace(report, order=resource.progress.order)
    on_work_report(decision, report)


START_WITHOUT_CLEARING = [
    wrap("sliceq_agent.host:Host._take_up", lambda take_up, host, work, orders, _: take_up(host, work, orders, False)),
    returns("sliceq_agent.host:_share_chips", False),
]

GUARDS = {
    "the link ignores a replica that is behind": Guard([wrap("sliceq.hosts.link:Link._take", _obey_any_replica)], 4),
    "the agent remembers what it has started": Guard([returns("sliceq_agent.store:Files.was_taken_up", False)], 1),
    "the agent clears before it starts": Guard(START_WITHOUT_CLEARING, 18),
    "status says its news until the table shows it": Guard(
        [wrap("sliceq_status.hosts.reporter:Reporter.offer", _offer_only_once)], 0
    ),
    "the core ignores an earlier attempt": Guard(
        [wrap("sliceq.core.lifecycle.attempts:on_work_report", _take_for_this_attempt)], 21
    ),
}
