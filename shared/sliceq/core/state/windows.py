"""How a constraint's DELAYED_ORs relax. Their windows follow one another, the first from arrival."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sliceq.model.constraint import ANYWHERE, And, Constraint, DelayedOr, Or, Timed, Unit, walk
from sliceq.model.resource import Resource, Window
from sliceq.model.times import Millis, earliest

Steps = tuple[int, ...]
"""For each DELAYED_OR, its last open child. One past the end means that it no longer binds."""


@lru_cache(maxsize=1024)
def _delayed_parts(constraint: Constraint | None) -> tuple[DelayedOr, ...]:
    return tuple(part for part in walk(constraint) if isinstance(part, DelayedOr)) if constraint else ()


def _running(part: DelayedOr, step: int, unit: Unit) -> int | None:
    """The length of that window, if it has an end and is counted in this unit."""
    timed: Timed | None = part.steps[step] if step < len(part.steps) else None
    return timed.delay if timed and timed.unit is unit else None


def _windows(resource: Resource) -> Iterator[tuple[DelayedOr, Window]]:
    parts = _delayed_parts(resource.spec.constraint)
    return zip(parts, resource.windows or [Window(0, resource.spec.arrival)] * len(parts), strict=True)


def open_steps(resource: Resource) -> Steps:
    return tuple(window.step for _, window in _windows(resource))


def final_steps(constraint: Constraint | None) -> Steps:
    return tuple(_final_step(part) for part in _delayed_parts(constraint))


def _final_step(part: DelayedOr) -> int:
    """A last child with no delay binds for ever."""
    return len(part.steps) - 1 if part.steps[-1].delay is None else len(part.steps)


def counts_opportunities(constraint: Constraint | None, steps: Steps) -> bool:
    parts = zip(_delayed_parts(constraint), steps, strict=True)
    return any(_running(part, step, Unit.OPPORTUNITIES) is not None for part, step in parts)


def _end(part: DelayedOr, window: Window) -> Millis | None:
    delay = _running(part, window.step, Unit.MILLISECONDS)
    return None if delay is None else window.since + delay


def next_relaxation(resource: Resource) -> Millis | None:
    if resource.spec.constraint is None:
        return None
    return earliest(*(_end(part, window) for part, window in _windows(resource)))


class OpenWindow(NamedTuple):
    constraint: Constraint
    until: Millis | None
    opportunities_left: int | None


def open_windows(resource: Resource) -> list[OpenWindow]:
    """For each DELAYED_OR that can still relax, its last open child and when that window ends."""
    found = []
    for part, window in _windows(resource):
        until, most = _end(part, window), _running(part, window.step, Unit.OPPORTUNITIES)
        if until is not None or most is not None:
            left = None if most is None else most - window.misses
            found.append(OpenWindow(part.steps[window.step].constraint, until, left))
    return found


def misses_left(resource: Resource) -> int:
    """Before one of its windows of OPPORTUNITIES is used up."""
    return min(each.opportunities_left for each in open_windows(resource) if each.opportunities_left is not None)


def relaxed_by_time(resource: Resource, now: Millis) -> tuple[Window, ...]:
    windows = []
    for part, window in _windows(resource):
        while (end := _end(part, window)) is not None and end <= now:
            window = Window(window.step + 1, end)
        windows.append(window)
    return tuple(windows)


def relaxed_by_misses(resource: Resource, now: Millis) -> tuple[Window, ...] | None:
    """At an opportunity, windows whose misses are used up end. None if there is no such window."""
    spent = [_running(part, w.step, Unit.OPPORTUNITIES) == w.misses for part, w in _windows(resource)]
    if not any(spent):
        return None
    return tuple(Window(w.step + 1, now) if ends else w for ends, (_, w) in zip(spent, _windows(resource), strict=True))


def after_misses(resource: Resource, count: int) -> tuple[Window, ...]:
    windows = []
    for part, window in _windows(resource):
        counts_misses = _running(part, window.step, Unit.OPPORTUNITIES) is not None
        windows.append(Window(window.step, window.since, window.misses + count) if counts_misses else window)
    return tuple(windows)


@lru_cache(maxsize=1024)
def alternatives(constraint: Constraint, steps: Steps) -> tuple[Constraint, ...]:
    """Plain constraints to try for the whole request, most wanted first. The last allows all that is open."""
    levels = [*range(max(steps, default=0) + 1), None]
    return tuple(dict.fromkeys(_resolve(constraint, iter(steps), level) for level in levels))


def _resolve(constraint: Constraint, steps: Iterator[int], level: int | None) -> Constraint:
    if isinstance(constraint, And | Or):
        return type(constraint)(tuple(_resolve(child, steps, level) for child in constraint.children))
    if not isinstance(constraint, DelayedOr):
        return constraint
    last_open = next(steps)
    children = [*(_resolve(step.constraint, steps, level) for step in constraint.steps), ANYWHERE]
    if level is not None:
        return children[min(level, last_open)]
    return children[last_open] if last_open in (0, len(constraint.steps)) else Or(tuple(children[: last_open + 1]))
