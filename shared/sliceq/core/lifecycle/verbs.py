"""The verbs of requests. Each raises `Refused` before it states anything, or its first event is its answer."""

import msgspec

from sliceq.core.index.location import Location
from sliceq.core.lifecycle import attempts, sizes
from sliceq.core.lifecycle.checks import as_the_fleet_spells_it, misfit, refusal
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.state.location_state import is_unfinished
from sliceq.core.state.node_updates import with_node_updated
from sliceq.model import limits
from sliceq.model.commands import Create, Delete, Release, Renew, Reset, UpdateNode
from sliceq.model.errors import Code, Refused, quoted, some
from sliceq.model.events import DriverOrdered, NodeUpdated, StateChanged
from sliceq.model.lifecycle import ALLOCATED, FINISHED, RUNNING, Reason, State
from sliceq.model.names import split_name
from sliceq.model.resource import Action, Resource, Spec
from sliceq.model.times import to_rfc3339


def create(decision: Decision, command: Create) -> None:
    location = decision.location
    spec = as_the_fleet_spells_it(location.fleet, command.spec)
    _check_create(decision, command, spec)
    first = StateChanged(
        uid=f"{location.name}/{location.seq + 1}",
        to=State.CREATING,
        queued_resource=command.queued_resource,
        create_time=to_rfc3339(spec.arrival),
        owner=command.owner,
        spec=spec,
    )
    decision.emit(command.name, first)
    resource = location.resources[command.name]
    if len(location.resources) > decision.settings.records_per_location and (oldest := location.finished.first):
        attempts.remove(decision, location.resources[oldest[1]], Reason.RETENTION_OVER)
    if error := misfit(location, resource):
        decision.move(resource, State.FAILED, Reason.UNSATISFIABLE, error=error)
    else:
        not_before = to_rfc3339(spec.valid_after) if spec.valid_after and spec.valid_after > decision.now else None
        restart_heartbeat(decision, decision.move(resource, State.ACCEPTED, not_before=not_before).name)


def _check_create(decision: Decision, command: Create, spec: Spec) -> None:
    location, project = decision.location, split_name(command.name).project
    if error := refusal(location.fleet, project, spec):
        raise Refused(error.code, error.message)
    size = sizes.largest_record(spec, command.queued_resource, location.pools[spec.pool])
    if problem := sizes.size_problem(size, decision.settings.record_bytes):
        raise Refused(Code.INVALID_ARGUMENT, f"create.queuedResource: {problem}")
    if namesake := location.resources.get(command.name):
        message = f"{command.name} already exists ({namesake.state}); delete it, or choose another id"
        raise Refused(Code.ALREADY_EXISTS, f"create.queuedResourceId: {message}")
    for node in spec.nodes:
        if user := location.node_users.get((project, node.id)):
            message = f"node {node.id} already exists, in {user}; choose another id"
            raise Refused(Code.ALREADY_EXISTS, f"create.queuedResource.tpu.nodeSpec.nodeId: {message}")
    limit = decision.settings.records_per_location
    if len(location.resources) - len(location.finished) >= limit:
        message = f"{location.name} is at its limit of {limit} unfinished requests; ask again once some have ended"
        raise Refused(Code.RESOURCE_EXHAUSTED, f"create.parent: {message}")


def restart_heartbeat(decision: Decision, name: str) -> None:
    """Starts the request's heartbeat timeout afresh."""
    resource = decision.location.resources.get(name)
    if resource and resource.spec.heartbeat and is_unfinished(resource):
        decision.location.heartbeats.set(name, decision.now + resource.spec.heartbeat)


def _find(location: Location, command: Release | Renew | Reset | Delete | UpdateNode) -> Resource:
    resource = location.resources.get(command.name)
    if resource is None:
        raise Refused(Code.NOT_FOUND, f"{command.verb}.name: {command.name} was not found; check the name")
    return resource


def release(decision: Decision, command: Release) -> None:
    resource = _find(decision.location, command)
    if command.stopped_attempt is not None:
        _release_stopped(decision, resource, command.stopped_attempt)
    elif resource.state in FINISHED:
        decision.acknowledge(resource)
    else:
        _end(decision, resource, Reason.RELEASED)


def _release_stopped(decision: Decision, resource: Resource, attempt: int) -> None:
    """Word of an earlier attempt changes nothing, so it may come late."""
    if resource.state in RUNNING and resource.attempt == attempt:
        attempts.suspend(decision, resource, Reason.RELEASED)
    else:
        decision.acknowledge(resource)
    resource = decision.location.resources[resource.name]
    if resource.state is State.SUSPENDING and resource.attempt == attempt and resource.order is None:
        attempts.end_notice(decision, resource)


def _end(decision: Decision, resource: Resource, reason: Reason) -> None:
    if resource.state is State.SUSPENDING:
        decision.acknowledge(resource)  # an answer is never of a type that consumers ignore
    attempts.end(decision, resource, reason)


def renew(decision: Decision, command: Renew) -> None:
    if command.retry:
        decision.acknowledge(_find(decision.location, command))


def reset(decision: Decision, command: Reset) -> None:
    resource = _find(decision.location, command)
    if resource.state is not State.ACTIVE:
        message = f"ResetQueuedResource is not supported when state is {resource.state} (must be one of [ACTIVE])"
        raise Refused(Code.FAILED_PRECONDITION, f"reset.name: {message}")
    decision.acknowledge(resource)
    attempts.carry_on(decision, decision.note(resource, DriverOrdered(resource.uid, Action.RESET)))


def update_node(decision: Decision, command: UpdateNode) -> None:
    resource = _find(decision.location, command)
    if command.node not in (ids := [node.id for node in resource.spec.nodes]):
        message = f"{resource.name} has no node {quoted(command.node)}; use one of: {some(ids)}"
        raise Refused(Code.NOT_FOUND, f"updateNode.nodeId: {message}")
    if resource.state not in ALLOCATED:
        message = f"{resource.name} is {resource.state}, and has nodes only while it holds chips"
        raise Refused(Code.FAILED_PRECONDITION, f"updateNode.name: {message}")
    fact = NodeUpdated(resource.uid, command.node, command.fields)
    updated = with_node_updated(resource, fact)
    size = sizes.largest_record_of(updated, decision.location.pools[resource.spec.pool])
    if problem := sizes.size_problem(size, decision.settings.record_bytes):
        raise Refused(Code.INVALID_ARGUMENT, f"updateNode.node: {problem}")
    if len(msgspec.json.encode(updated.node_updates)) > limits.NODE_UPDATE_BYTES:
        limit = f"{limits.NODE_UPDATE_BYTES // limits.KIB} KiB"
        message = f"the changes to one request's nodes would pass the limit of {limit}; make them smaller"
        raise Refused(Code.INVALID_ARGUMENT, f"updateNode.node: {message}")
    decision.emit(resource.name, fact)


def delete(decision: Decision, command: Delete) -> None:
    resource = _find(decision.location, command)
    if resource.state not in ALLOCATED:
        attempts.remove(decision, resource, Reason.DELETED)
    elif command.force:
        _end(decision, resource, Reason.DELETED)
    else:
        # Scripts written for Google's service match the first part of this text.
        raise Refused(
            Code.FAILED_PRECONDITION,
            f"DeleteQueuedResource is not supported when state is {resource.state} (must be one of "
            "[ACCEPTED WAITING_FOR_RESOURCES SUSPENDED FAILED]); release it first, or set force",
        )
