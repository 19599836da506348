"""Builds the `queuedResource` of a create from plain arguments."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypedDict

from sliceq.model.constraint import Constraint, DelayedOr, Scope, Tags, Target, Timed
from sliceq.model.errors import Code, Refused
from sliceq.model.resource import Tier
from sliceq.model.times import from_datetime, from_seconds, to_duration_text, to_rfc3339

_SAME_RACK_TAG = "same-rack"

Span = timedelta | float
"""A duration; a number is seconds."""


class Options(TypedDict, total=False):
    """The keyword arguments of `queued_resource`."""

    nodes: int
    tier: Tier | str
    reservation: str | None
    priority: int | None
    requeue: bool
    max_run: Span | None
    terminate_at: datetime | None
    valid_after: datetime | Span | None
    valid_until: datetime | Span | None
    heartbeat_timeout: Span | None
    stop_timeout: Span | None
    tags: Sequence[str]
    placement: Constraint | str | None
    same_rack: bool
    relax_after: Span | None
    runtime_version: str | None
    labels: Mapping[str, str] | None
    metadata: Mapping[str, str] | None


def _delta(span: Span) -> timedelta:
    return span if isinstance(span, timedelta) else timedelta(seconds=span)


def _duration(span: Span | None) -> str | None:
    return None if span is None else to_duration_text(from_seconds(_delta(span).total_seconds()))


def _timestamp(moment: datetime | None) -> str | None:
    return None if moment is None else to_rfc3339(from_datetime(moment.astimezone(UTC)))


def _present(**fields: Any) -> dict[str, Any] | None:
    return {key: value for key, value in fields.items() if value is not None} or None


def _queueing_policy(after: datetime | Span | None, until: datetime | Span | None) -> dict[str, Any] | None:
    if after is not None and until is not None:
        # Google's policy has no form for two durations, so these count from the caller's clock.
        now = datetime.now(UTC)
        start, end = (when if isinstance(when, datetime) else now + _delta(when) for when in (after, until))
        return {"validInterval": {"startTime": _timestamp(start), "endTime": _timestamp(end)}}
    key, when = ("validAfter", after) if after is not None else ("validUntil", until)
    if isinstance(when, datetime):
        return {f"{key}Time": _timestamp(when)}
    return _present(**{f"{key}Duration": _duration(when)})


def _placement(placement: Constraint | str | None, same_rack: bool, relax_after: Span | None) -> str | None:
    if relax_after is not None and not same_rack:
        raise Refused(Code.INVALID_ARGUMENT, "relax_after applies to same_rack; give both")
    if not same_rack:
        return None if placement is None else str(placement)
    together: Constraint = Tags(Scope.RACK, (Target("self", _SAME_RACK_TAG),), 1, None)
    if relax_after is not None:
        together = DelayedOr((Timed(together, from_seconds(_delta(relax_after).total_seconds())),))
    return f"AND({placement}:{together})" if placement else str(together)


def queued_resource(
    accelerator_type: str,
    *,
    nodes: int = 1,
    tier: Tier | str = Tier.ON_DEMAND,
    reservation: str | None = None,
    priority: int | None = None,
    requeue: bool = False,
    max_run: Span | None = None,
    terminate_at: datetime | None = None,
    valid_after: datetime | Span | None = None,
    valid_until: datetime | Span | None = None,
    heartbeat_timeout: Span | None = None,
    stop_timeout: Span | None = None,
    tags: Sequence[str] = (),
    placement: Constraint | str | None = None,
    same_rack: bool = False,
    relax_after: Span | None = None,
    runtime_version: str | None = None,
    labels: Mapping[str, str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """A request for `nodes` slices of one type, such as `h100-16`. A time with no zone is local."""
    node = _present(
        acceleratorType=accelerator_type,
        runtimeVersion=runtime_version,
        labels=dict(labels) if labels else None,
        metadata=dict(metadata) if metadata else None,
    )
    node_spec = _present(multiNodeParams=None if nodes == 1 else {"nodeCount": nodes}, node=node)
    rest = _present(
        spot={} if Tier(tier) is Tier.SPOT else None,
        guaranteed={"reserved": True} if Tier(tier) is Tier.RESERVED else None,
        reservationName=reservation,
        queueingPolicy=_queueing_policy(valid_after, valid_until),
        runDuration=_present(maxRunDuration=_duration(max_run), terminationTime=_timestamp(terminate_at)),
        scheduling=_present(
            priority=priority,
            requeue=requeue or None,
            heartbeatTimeout=_duration(heartbeat_timeout),
            stopTimeout=_duration(stop_timeout),
            tags=[*tags, _SAME_RACK_TAG] if same_rack else list(tags) or None,
            placement=_placement(placement, same_rack, relax_after),
        ),
    )
    return {"tpu": {"nodeSpec": [node_spec]}, **(rest or {})}
