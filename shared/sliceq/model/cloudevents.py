"""Events as structured CloudEvents 1.0."""

import msgspec

from sliceq.model.errors import Error
from sliceq.model.events import FACT_TYPES, Event, Fact, Refusal
from sliceq.model.times import Millis, from_rfc3339, to_rfc3339
from sliceq.model.value import Value

CONTENT_TYPE = "application/cloudevents+json"

_LOCATION_SOURCE = "/locations/"


class Envelope(Value, frozen=True, kw_only=True):
    specversion: str
    id: str
    source: str
    type: str
    subject: str | None = None
    time: str
    data: msgspec.Raw
    """Left as it is when it is read. A fact is put here to be written, which saves encoding it apart."""


_encode = msgspec.json.Encoder().encode
decode_envelope = msgspec.json.Decoder(Envelope).decode
FACT_DECODERS = {name: msgspec.json.Decoder(fact) for name, fact in FACT_TYPES.items()}


def _wrap(id_: str, source: str, subject: str | None, time: Millis, fact: Fact) -> bytes:
    return _encode(
        Envelope(
            specversion="1.0",
            id=id_,
            source=source,
            type=fact.TYPE,
            subject=subject,
            time=to_rfc3339(time),
            data=fact,  # type: ignore[arg-type]
        )
    )


def encode_event(event: Event) -> bytes:
    id_ = f"{event.location}/{event.data.seq}"
    return _wrap(id_, _LOCATION_SOURCE + event.location, event.subject, event.time, event.data)


def encode_unsequenced_refusal(
    *, id_: str, service: str, time: Millis, subject: str | None, request_id: str | None, error: Error
) -> bytes:
    """A refusal that belongs to no location's log, and so has no `seq`."""
    return _wrap(id_, f"/{service}", subject, time, Refusal(error, request_id=request_id))


def location_of(envelope: Envelope) -> str | None:
    """None for a refusal that belongs to no location's log."""
    return envelope.source.removeprefix(_LOCATION_SOURCE) if envelope.source.startswith(_LOCATION_SOURCE) else None


def decode_event(record: bytes) -> Event | None:
    """None for a refusal that belongs to no location's log."""
    envelope = decode_envelope(record)
    if (location := location_of(envelope)) is None:
        return None
    return event_of(location, envelope, FACT_DECODERS[envelope.type].decode(envelope.data))


def event_of(location: str, envelope: Envelope, fact: Fact) -> Event:
    return Event(location, from_rfc3339(envelope.time), envelope.subject or "", fact)
