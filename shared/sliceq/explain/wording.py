"""An explanation's one sentence. Times in it are relative, so that it reads the same in any time zone."""

from typing import assert_never

from sliceq.core.index.layout import HostSet
from sliceq.core.index.shape import loosest_as_written, tests_of_others
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import Wait
from sliceq.model.causes import Cause
from sliceq.model.errors import some
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Resource, Tier, last_run
from sliceq.model.times import SECOND, Millis, span
from sliceq.model.waiting import WaitReason

_ENDINGS = {
    Reason.RELEASED: "was released",
    Reason.DELETED: "was deleted",
    Reason.PREEMPTED: "was preempted",
    Reason.RUN_TIME_OVER: "reached its run limit",
    Reason.HOST_LOST: "lost a host",
    Reason.HEARTBEAT_LOST: "was not renewed in time",
}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _lapse(millis: Millis) -> str:
    return span(millis / SECOND)


def why_it_waits(scheduler: Scheduler, resource: Resource, wait: Wait) -> str:
    match wait.reason:
        case WaitReason.NOT_YET_VALID:
            return f"it asked not to start for another {_lapse((resource.not_before or 0) - scheduler.now)}"
        case WaitReason.BACKOFF:
            failure = resource.error.message if resource.error else "its start failed"
            return f"it tries again in {_lapse((resource.not_before or 0) - scheduler.now)}, since {failure}"
        case WaitReason.PREEMPTING:
            return "its chips are promised to it, and the work that it preempted is leaving them"
        case WaitReason.QUOTA:
            return _quota(scheduler, resource, wait)
        case WaitReason.BEHIND:
            return _behind(scheduler, wait)
        case WaitReason.CONSTRAINT | WaitReason.FRAGMENTED if wait.cause is Cause.SEARCH_GAVE_UP:
            return "there may be room for it, but the search for a placement gave up; ask for fewer or more even nodes"
        case WaitReason.CONSTRAINT:
            return _constraint(scheduler, resource) + _reservations(scheduler, resource, wait)
        case WaitReason.CAPACITY | WaitReason.FRAGMENTED:
            return _no_room(scheduler, resource, wait) + _reservations(scheduler, resource, wait)
        case _:
            assert_never(wait.reason)


def _constraint(scheduler: Scheduler, resource: Resource) -> str:
    shape, tags = loosest_as_written(resource), scheduler.pool.tag_counts
    needed = {target for part, target in tests_of_others(shape.constraints[0]) if part.min} - shape.own_targets
    absent = sorted(str(target) for target in needed if not tags.carriers(target, resource.project))
    text = f"there is room for it, but none that meets its constraint, {resource.spec.constraint}"
    return f"{text}; no running request has the tag {some(absent)}" if absent else text


def _behind(scheduler: Scheduler, wait: Wait) -> str:
    if wait.cause is Cause.NO_BACKFILL:
        pool = scheduler.pool.name
        return f"it fits, but a request ahead of it waits, and pool {pool} lets nothing pass (backfill: false)"
    if wait.cause is Cause.NEXT_PASS:
        return "it fits, but the scheduler has not come to it yet"
    return "it fits, but those chips are kept for a request whose turn came first"


def _no_room(scheduler: Scheduler, resource: Resource, wait: Wait) -> str:
    pool, spec, hosts = scheduler.pool, resource.spec, wait.hosts
    if not hosts:
        kind = "of its reservation" if spec.tier is Tier.RESERVED else f"of pool {pool.name}"
        return f"needs {_count(spec.chips, 'chip')}; no host {kind} is UP and open to it at present"
    free = pool.capacity.free_on(hosts)
    supply = f"{_count(free, 'chip')} {'is' if free == 1 else 'are'} free"
    if wait.reason is WaitReason.CAPACITY:
        where = (
            "" if hosts == pool.layout.everything else f" on the {_count(hosts.bit_count(), 'host')} that it may use"
        )
        return f"needs {_count(spec.chips, 'chip')}; {supply}{where}"
    return _fragmented(scheduler, resource, hosts, supply)


def _reservations(scheduler: Scheduler, resource: Resource, wait: Wait) -> str:
    """The one that keeps most free chips from it."""
    pool, shape = scheduler.pool, scheduler.pool.queue.shape_of(resource)
    bookings = [each for each in scheduler.limits.reservations_in_the_way(resource, shape) if each.hosts & ~wait.hosts]
    if not bookings:
        return ""
    booking = max(bookings, key=lambda each: pool.capacity.free_on(each.hosts))
    hosts, begins = _count(booking.hosts.bit_count(), "host"), _lapse(booking.start - scheduler.now)
    if booking.serves(shape):
        return f"; its reservation {booking.name} begins in {begins}"
    if not booking.is_in_force:
        return f"; it would run into reservation {booking.name} of project {booking.project}, on {hosts} in {begins}"
    ends = f" for another {_lapse(booking.until - scheduler.now)}" if booking.until else ""
    return f"; reservation {booking.name} keeps {hosts} for project {booking.project}{ends}"


def _quota(scheduler: Scheduler, resource: Resource, wait: Wait) -> str:
    usage, project, tier = scheduler.pool.usage, resource.project, resource.spec.tier
    used, quota = usage.used(project, tier), usage.quota(project, tier) or 0
    text = f"needs {_count(resource.spec.chips, 'chip')}; project {project} uses {used} of its quota of {quota}"
    return text + ", and the rest is kept for an older request of its own" * (wait.cause is Cause.OLDER_REQUEST)


def _fragmented(scheduler: Scheduler, resource: Resource, hosts: HostSet, supply: str) -> str:
    layout, capacity, nodes = scheduler.pool.layout, scheduler.pool.capacity, resource.spec.nodes
    largest = max(node.chips for node in nodes)
    if largest <= layout.chips_per_host:
        need, most = f"{largest} chips on one host", max(n for n, some in enumerate(capacity.with_free) if some & hosts)
        lack = f"no host has more than {most}" if most < largest else None
    else:
        count = scheduler.pool.config.hosts_for(largest)
        idle = {
            name: (capacity.idle & hosts & layout.block(n)).bit_count() for n, name in enumerate(layout.block_names)
        }
        best = max(idle, key=idle.__getitem__)
        need = f"{count} whole hosts in one block"
        lack = f"the best block{f', {best},' if best else ''} has {idle[best]}" if idle[best] < count else None
    if len(nodes) > 1:
        need = (
            f"{len(nodes)} nodes, {'each' if min(node.chips for node in nodes) == largest else 'the largest'} of {need}"
        )
    return f"needs {need}; {supply}, but {lack or 'not in shapes that take all of its nodes'}"


def what_happened(resource: Resource, now: Millis) -> str:
    """To a request that is not waiting."""
    ago = _lapse(now - resource.since)
    error = f": {resource.error.message}" if resource.error else ""
    match resource.state:
        case State.ACTIVE:
            limit = f", and its limit ends in {_lapse(resource.ends_at - now)}" if resource.ends_at else ""
            return (
                f"it started {ago} ago, {_lapse(resource.since - resource.spec.arrival)} after it was asked for{limit}"
            )
        case State.PROVISIONING if resource.error:
            return f"its attempt is being torn down{error}"
        case State.PROVISIONING:
            return f"it got its chips {ago} ago, and the driver is starting its hosts"
        case State.FAILED:
            return f"it failed {ago} ago{error}"
    run = last_run(resource, now)
    cause = f" ({resource.cause})" if resource.cause else ""
    ending = f"it {_ENDINGS.get(resource.reason or Reason.DELETED, 'ended')}{cause} {ago} ago"
    ending += ", before it ran" if run is None else f", after running for {_lapse(run)}"
    if resource.state is not State.SUSPENDING:
        return ending + error
    if resource.deadline and not resource.order:
        if resource.reason is not Reason.PREEMPTED:
            return f"{ending}; its work has {_lapse(resource.deadline - now)} left to stop"
        return f"{ending}; its notice ends in {_lapse(resource.deadline - now)}"
    return f"{ending}; the driver is stopping its hosts{error}"
