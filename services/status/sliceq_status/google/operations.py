"""Long-running operations. None is stored: each is a command's `Answer`, read beside its resource as it now stands.

An operation's id holds its `requestId`, and the version that began it, since a poll over gRPC names none.
"""

import re
import uuid
from collections.abc import Iterator

from sortedcontainers import SortedList

from sliceq.model.lifecycle import ALLOCATED, Reason
from sliceq.model.names import ANY, Parent, split_name
from sliceq.model.records import Answer, Key, Kind, Record, answer_id
from sliceq.model.resource import Resource
from sliceq.model.times import Millis, to_rfc3339
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.google import translation
from sliceq_status.google.messages import EMPTY, Version, packed
from sliceq_status.google.requests import Path
from sliceq_status.http.error_details import status_json
from sliceq_status.store.catalog import Catalog

_VERBS = {"create": "create", "delete": "delete", "reset": "reset", "release": "delete", "updateNode": "update"}
"""Google's word for each of ours. A release deletes the nodes."""

OperationKey = tuple[str, str, Millis, str]
"""Location, project, time and request id."""

_VERSIONS = "|".join(Version)
_MADE_HERE = re.compile(rf"operation-({_VERSIONS})-[0-9a-f]{{32}}")
_CALLERS_OWN = re.compile(rf"request-({_VERSIONS})-((?:[0-9a-f]{{2}})+)")


def new_request_id(version: Version) -> str:
    """For a caller who gave none. It is the operation's id too."""
    return f"operation-{version}-{uuid.uuid4().hex}"


def version_in(request_id: str) -> Version | None:
    match = _MADE_HERE.fullmatch(request_id)
    return Version(match[1]) if match else None


def operation_id(request_id: str, version: Version) -> str:
    return request_id if version_in(request_id) is version else f"request-{version}-{request_id.encode().hex()}"


def parse_operation_id(id_: str) -> tuple[str, Version] | None:
    if version := version_in(id_):
        return id_, version
    match = _CALLERS_OWN.fullmatch(id_)
    return (bytes.fromhex(match[2]).decode(errors="replace"), Version(match[1])) if match else None


def _operation_in(record: Record | None) -> Answer | None:
    """A refusal is the call's own status, and begins no operation."""
    return record if isinstance(record, Answer) and record.verb in _VERBS and record.error is None else None


def _target(answer: Answer) -> str:
    return f"{Parent(*split_name(answer.subject)[:2])}/nodes/{answer.node}" if answer.node else answer.subject


def _updated_node(answer: Answer, resource: Resource | None, version: Version) -> JsonObject:
    if resource is None or resource.state not in ALLOCATED:
        return {"name": _target(answer), "state": "DELETING"}
    index = [node.id for node in resource.spec.nodes].index(answer.node or "")
    return translation.node(resource, index, version, details=True)


class Operations:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._keys: SortedList[OperationKey] = SortedList()
        self._last_reset: dict[str | None, Millis] = {}
        catalog.listeners.append(self._on_change)

    def answer(self, project: str, location: str, request_id: str) -> Answer | None:
        key = Key(location, Kind.ANSWER, answer_id(str(Parent(project, location)), request_id))
        return _operation_in(self._catalog.table.get(key))

    def listing(self, path: Path, after: OperationKey | None) -> Iterator[tuple[OperationKey, Answer]]:
        first = ("" if path.location == ANY else path.location, "", 0, "")
        for key in self._keys.irange(max(first, after or first)):
            location, project, _, request_id = key
            if path.location not in (ANY, location):
                return
            if path.project in (ANY, project) and key != after:
                answer = self.answer(project, location, request_id)
                assert answer is not None
                yield key, answer

    def describe(self, id_: str, answer: Answer, version: Version) -> JsonObject:
        resource = self._catalog.resource(answer.subject)
        resource = resource if resource and resource.uid == answer.uid else None
        metadata = {
            "createTime": to_rfc3339(answer.time),
            "target": _target(answer),
            "verb": _VERBS[answer.verb],
            "apiVersion": version,
        }
        outcome = self._outcome(answer, resource, version)
        if answer.verb in ("create", "updateNode"):
            metadata["endTime"] = metadata["createTime"]
        return {
            "name": f"{Parent(*split_name(answer.subject)[:2])}/operations/{id_}",
            "metadata": packed(f"{version.package}.OperationMetadata", metadata),
            "done": outcome is not None,
            **(outcome or {}),
        }

    def _outcome(self, answer: Answer, resource: Resource | None, version: Version) -> JsonObject | None:
        if answer.node:
            return {"response": packed(f"{version.package}.Node", _updated_node(answer, resource, version))}
        if resource and (answer.verb == "delete" or (answer.verb == "release" and resource.state in ALLOCATED)):
            return None
        # Only the last reset can be under way: a later one takes over the work.
        if resource and answer.verb == "reset" and self._last_reset.get(answer.uid) == answer.time:
            if resource.is_resetting:
                return None
            if resource.error and resource.reason is Reason.HOST_LOST:
                return {"error": status_json(resource.error, resource.reason, resource.cause)}
        if answer.verb == "release" or (answer.verb == "delete" and version is Version.V2):
            return {"response": packed(EMPTY, {})}
        response = (
            translation.queued_resource(resource, version, details=True)
            if resource
            else translation.deleted_resource(answer.subject)
        )
        return {"response": packed(f"{version.package}.QueuedResource", response)}

    def _on_change(self, key: Key, old: Record | None, new: Record | None) -> None:
        if key.kind is not Kind.ANSWER:
            return
        project, _, request_id = key.id.partition("/")
        if gone := _operation_in(old):
            self._keys.remove((key.location, project, gone.time, request_id))
            if gone.verb == "reset" and self._last_reset.get(gone.uid) == gone.time:
                del self._last_reset[gone.uid]
        if come := _operation_in(new):
            self._keys.add((key.location, project, come.time, request_id))
            if come.verb == "reset":
                self._last_reset[come.uid] = max(come.time, self._last_reset.get(come.uid, 0))
