"""Puts a request in its queue and qos, and works out what the two come to."""

from msgspec.structs import replace

from sliceq.model.fleet import Fleet, Queue, default_of, name_in
from sliceq.model.resource import Policy, Spec, Tier
from sliceq.model.sizes import NO_DEFAULTS, Defaults
from sliceq.model.times import Millis, earliest, from_seconds

_NOT_NAMED = Queue()


def in_its_queue(fleet: Fleet, spec: Spec) -> Spec:
    """A name that the fleet lacks stays as it is, for `refusal` to find."""
    if not (fleet.queues or fleet.qos or spec.policy):
        return spec
    qos = _named(fleet.qos, spec.qos)
    queue = _named(fleet.queues, spec.queue)
    alternatives = tuple(
        replace(each, queue=(own := _named(fleet.queues, each.queue)), policy=_policy(fleet, own, qos))
        for each in spec.alternatives
    )
    return replace(spec, qos=qos, alternatives=alternatives).in_queue(queue, _policy(fleet, queue, qos))


def _named(queues: dict[str, Queue], name: str | None) -> str | None:
    return default_of(queues) if name is None else name_in(queues, name) or name


def _policy(fleet: Fleet, queue_name: str | None, qos_name: str | None) -> Policy | None:
    """The limits of both apply. Where only one setting can, the qos has the last word."""
    if not (both := fleet.queue_and_qos(queue_name, qos_name)):
        return None
    queue, qos = fleet.queues.get(queue_name or "", _NOT_NAMED), fleet.qos.get(qos_name or "", _NOT_NAMED)
    tier = qos.tier or queue.tier
    return Policy(
        priority=queue.priority,
        qos_priority=qos.priority,
        tier=Tier(tier) if tier else None,
        max_run=earliest(_millis(queue.max_run_seconds), _millis(qos.max_run_seconds)),
        default_run=_millis(qos.default_run_seconds or queue.default_run_seconds),
        notice=_millis(queue.notice_seconds if qos.notice_seconds is None else qos.notice_seconds),
        defaults=_defaults(queue.defaults, qos.defaults),
        core_caps=tuple((title, each.max_cores_per_host) for title, each in both if each.max_cores_per_host),
    )


def _defaults(of_queue: Defaults | None, of_qos: Defaults | None) -> Defaults | None:
    if not (of_queue and of_qos):
        return of_queue or of_qos
    for_memory = of_queue if replace(of_qos, cores_per_chip=None) == NO_DEFAULTS else of_qos
    return replace(for_memory, cores_per_chip=of_qos.cores_per_chip or of_queue.cores_per_chip)


def _millis(seconds: float | None) -> Millis | None:
    return None if seconds is None else from_seconds(seconds)
