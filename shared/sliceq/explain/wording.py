"""An explanation's one sentence. Times in it are relative, so that it reads the same in any time zone."""

from collections import Counter
from typing import assert_never

from sliceq.core.index.layout import HostSet
from sliceq.core.index.shape import loosest_as_written, tests_of_others
from sliceq.core.lifecycle.dependencies import awaited_by
from sliceq.core.policy.scheduler import Scheduler
from sliceq.core.policy.verdicts import Wait
from sliceq.model.causes import Cause, is_preemption
from sliceq.model.errors import some
from sliceq.model.jobs import Condition, Outcome
from sliceq.model.lifecycle import Reason, State
from sliceq.model.names import split_name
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
_CONDITIONS = {Condition.SUCCESS: "succeed", Condition.END: "end", Condition.FAILURE: "fail", Condition.START: "start"}
_TROUBLES = {
    Cause.NO_AGENT: "no agent has ever reported from",
    Cause.AGENT_SILENT: "the agent is silent on",
    Cause.POOL_SILENT: "the network seems to have cut off",
    Cause.CHIPS_MISSING: "chips are missing on",
    Cause.HEALTH_CHECK: "the health check fails on",
}
_ENDINGS_BY_CAUSE: dict[str | None, str] = {
    Cause.JOB_ENDED: "ended",
    Cause.RETRY: "failed with retries left",
    Cause.REQUEUED: "was sent back to the queue",
    Cause.IDLE: "was ended for leaving its chips idle",
}


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _lapse(millis: Millis) -> str:
    return span(millis / SECOND)


def why_it_waits(scheduler: Scheduler, resource: Resource, wait: Wait) -> str:
    match wait.reason:
        case WaitReason.NOT_YET_VALID if resource.blocked:
            return _blocked(scheduler, resource)
        case WaitReason.NOT_YET_VALID:
            return f"it asked not to start for another {_lapse((resource.not_before or 0) - scheduler.now)}"
        case WaitReason.BACKOFF:
            failure = resource.error.message if resource.error else f"its {'job' if wait.cause else 'start'} failed"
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
            kept = _reservations(scheduler, resource, wait) + _out_of_service(scheduler)
            return _no_room(scheduler, resource, wait) + kept
        case _:
            assert_never(wait.reason)


def _blocked(scheduler: Scheduler, resource: Resource) -> str:
    if awaits := awaited_by(scheduler.location, resource):
        return f"it waits for {some([f'{split_name(each.name).id} to {_CONDITIONS[each.on]}' for each in awaits])}"
    assert resource.spec.task is not None
    parallel = scheduler.location.arrays[resource.spec.task.array].parallel or 0
    return f"its array lets {_count(parallel, 'task')} run at once, and earlier ones have not ended"


def _out_of_service(scheduler: Scheduler) -> str:
    """What agents, or the lack of them, keep from the pool."""
    pool, hosts = scheduler.pool, scheduler.location.hosts
    causes = Counter(status.cause for host, status in hosts.items() if status.automatic and host in pool.layout.numbers)
    parts = [f"; {text} {_count(causes[cause], 'host')}" for cause, text in _TROUBLES.items() if cause in causes]
    if drained := sum(chips.bit_count() for chips in pool.capacity.drained):
        parts.append(f"; {_count(drained, 'chip')} {'is' if drained == 1 else 'are'} drained")
    return "".join(parts)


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
        case State.PROVISIONING if resource.progress:
            return f"it got its chips {ago} ago, and waits for the agent of {some(list(resource.progress.starting))}"
        case State.PROVISIONING:
            return f"it got its chips {ago} ago, and the driver is starting its hosts"
        case State.FAILED:
            return f"it failed {ago} ago{error}"
    run = last_run(resource, now)
    cause = f" ({resource.cause})" if resource.cause else ""
    verb = _ENDINGS_BY_CAUSE.get(resource.cause) or _ENDINGS.get(resource.reason or Reason.DELETED, "ended") + cause
    ending = f"it {verb} {ago} ago"
    ending += ", before it ran" if run is None else f", after running for {_lapse(run)}"
    if resource.state is not State.SUSPENDING:
        return ending + error + (_outcome(resource.outcome) if resource.outcome else "")
    if resource.deadline and not resource.order:
        if not is_preemption(resource.reason, resource.cause):
            return f"{ending}; its work has {_lapse(resource.deadline - now)} left to stop"
        return f"{ending}; its notice ends in {_lapse(resource.deadline - now)}"
    if resource.progress:
        return f"{ending}; its chips are free once it is gone from {some(list(resource.progress.running))}"
    return f"{ending}; the driver is stopping its hosts{error}"


def _outcome(outcome: Outcome) -> str:
    how = f", killed by signal {outcome.signal}" if outcome.signal else ""
    how += "" if outcome.exit_code is None else f", with exit code {outcome.exit_code}"
    where, why = f" on {outcome.host}" if outcome.host else "", f": {outcome.message}" if outcome.message else ""
    return f"; its outcome is {outcome.status}{how}{where}{why}"
