"""Lets a request into the running once what it waits for has happened, and its array has room."""

from sliceq.core.index.location import Location
from sliceq.core.index.namesakes import group_of
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.lifecycle.milestones import Milestones, milestones_of
from sliceq.core.state.location_state import LocationState, is_unfinished
from sliceq.model.causes import Cause
from sliceq.model.commands import Create
from sliceq.model.errors import Code, Error, ErrorReason, Refused
from sliceq.model.events import DependenciesChanged, Unblocked
from sliceq.model.jobs import Condition, Dependency
from sliceq.model.lifecycle import Reason, State
from sliceq.model.resource import Resource

_WHAT_HAPPENED = {
    Condition.START: "ended before it started",
    Condition.SUCCESS: "did not succeed",
    Condition.FAILURE: "did not fail",
}


def awaited_by(location: LocationState, resource: Resource) -> tuple[Dependency, ...]:
    return location.arrays[resource.spec.task.array].awaits if resource.spec.task else resource.awaits


def open_dependencies(location: Location, command: Create) -> tuple[Dependency, ...] | Error:
    """Those of a new request that are not met yet, or why one never can be."""
    found = {each: milestones_of(location, each.name) for each in command.after}
    for dependency, milestones in found.items():
        if milestones is None:
            message = f"{dependency.name} was not found; create it first, or check the name"
            raise Refused(Code.NOT_FOUND, message, field="create.queuedResource.scheduling.after")
    awaits = _still_open(command.after, {each.name: each for each in found.values() if each})
    if isinstance(awaits, Error) or not command.singleton:
        return awaits
    group = group_of(command.owner, command.name, command.queued_resource)
    return awaits + _behind(location.namesakes.last_of(group))


def _behind(namesake: str | None) -> tuple[Dependency, ...]:
    """A singleton waits for one namesake at a time, so each job costs the same however long the chain is."""
    return (Dependency(namesake, Condition.END, singleton=True),) if namesake else ()


def _still_open(awaits: tuple[Dependency, ...], known: dict[str, Milestones]) -> tuple[Dependency, ...] | Error:
    still_open = []
    for dependency in awaits:
        milestones = known.get(dependency.name)
        if milestones is None or dependency.singleton or (is_met := milestones.meets(dependency.on)) is None:
            still_open.append(dependency)
        elif not is_met:
            what = "can never start itself" if milestones.doomed else _WHAT_HAPPENED[dependency.on]
            return Error(
                Code.FAILED_PRECONDITION, f"it waits for {dependency.name}, which {what}", ErrorReason.DEPENDENCY_FAILED
            )
    return tuple(still_open)


def doom(decision: Decision, resource: Resource, error: Error) -> None:
    decision.move(resource, State.FAILED, Reason.UNSATISFIABLE, Cause.DEPENDENCY, error=error)


def tell_dependants(decision: Decision) -> None:
    """A loop and not a recursion, since a chain of dependants may be as long as the queue."""
    location = decision.location
    while decision.new_milestones:
        _, milestones = decision.new_milestones.popitem(last=False)
        for name in sorted(location.dependants.get(milestones.name, ())):
            _tell(decision, name, milestones)
        _unblock_tasks(decision, milestones.name)


def _tell(decision: Decision, name: str, milestones: Milestones) -> None:
    location = decision.location
    dependant = location.arrays.get(name) or location.resources[name]
    awaits = _still_open(dependant.awaits, {milestones.name: milestones})
    if not isinstance(awaits, Error) and milestones.ended and _behind(milestones.name)[0] in awaits:
        awaits = tuple(each for each in awaits if not each.singleton) + _behind(location.namesakes.ahead_of(name))
    if isinstance(awaits, Error):
        for each in location.tasks[name].in_order() if name in location.arrays else [name]:
            if is_unfinished(location.resources[each]):
                doom(decision, location.resources[each], awaits)
    elif awaits != dependant.awaits:
        decision.emit(name, DependenciesChanged(dependant.uid, awaits))
        _unblock_tasks(decision, name)


def _unblock_tasks(decision: Decision, name: str) -> None:
    location = decision.location
    if (array := location.arrays.get(name)) is None or array.awaits:
        return
    tasks = location.tasks[name]
    while tasks.blocked and (array.parallel is None or tasks.unfinished - len(tasks.blocked) < array.parallel):
        task = location.resources[tasks.blocked[0][1]]
        decision.note(task, Unblocked(task.uid))
