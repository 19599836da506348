"""What anyone may see of another project's request: its name, owner, size, queue and state, in each API's shape.

A summary tells anyone a little more, and `explain/summaries.py` says what.
"""

from typing import Any

import msgspec

from sliceq.api.views import ResourceView, google_error
from sliceq.model.cloudevents import Envelope, decode_envelope
from sliceq.model.errors import Code, Error
from sliceq.model.events import AgentChanged, Deleted, SignInChanged, StateChanged
from sliceq.model.lifecycle import State
from sliceq.model.resource import Resource
from sliceq.model.status import UNFINISHED

_PUBLIC_EVENTS = (StateChanged.TYPE, Deleted.TYPE)
_PUBLIC_EVENT_FIELDS = ("seq", "uid", "from", "to", "owner", "rest", "splitFrom")


def public_view(resource: Resource) -> ResourceView:
    return ResourceView(
        name=resource.name,
        uid=resource.uid,
        state=resource.state,
        status=UNFINISHED.get(resource.state),
        owner=resource.owner,
        pool=resource.spec.pool,
        node_chips=[node.chips for node in resource.spec.nodes],
        queue=resource.spec.queue,
        qos=resource.spec.qos,
        seq=resource.last_seq,
        redacted=True,
        array=resource.spec.task and resource.spec.task.array,
        index=resource.spec.task and resource.spec.task.index,
    )


def public_google_state(resource: Resource) -> dict[str, Any]:
    if resource.state is not State.FAILED:
        return {"state": resource.state}
    hidden = Error(Code.UNKNOWN, f"only project {resource.project} may see why")  # callers read the message unguarded
    return {"state": resource.state, "failedData": {"error": google_error(hidden)}}


def public_event(event: bytes) -> bytes | None:
    envelope = decode_envelope(event)
    if envelope.type not in _PUBLIC_EVENTS:
        return None
    data = msgspec.json.decode(envelope.data)
    return _with_data(envelope, {key: value for key, value in data.items() if key in _PUBLIC_EVENT_FIELDS})


def fleets_event(event: bytes, for_an_operator: bool) -> bytes | None:
    """Nobody sees an agent's id: with that and a host token, one could speak as that agent while it runs."""
    envelope = decode_envelope(event)
    if envelope.type == SignInChanged.TYPE and not for_an_operator:
        return None
    if envelope.type != AgentChanged.TYPE:
        return event
    data = msgspec.json.decode(envelope.data)
    del data["agent"]["id"]
    return _with_data(envelope, data)


def _with_data(envelope: Envelope, data: dict[str, Any]) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(envelope, data=msgspec.Raw(msgspec.json.encode(data))))
