"""Reads an event in order to fold it. The fold cannot pass over one, so what is unknown stops it."""

import msgspec

from sliceq.log.storage import twins
from sliceq.log.storage.unknown import TooNew, check_format, decode_known_values, decode_wholly
from sliceq.model.cloudevents import FACT_DECODERS, decode_envelope, event_of, location_of
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.events import Event, FleetApplied, FormatRaised


def read_event(record: bytes, where: str, *, strict: bool = False) -> Event | None:
    """None for a refusal that belongs to no location's log. Whoever writes state from it is `strict` about fields."""
    name = f"The event at {where}"
    try:
        envelope = decode_envelope(twins.event_with_plain_names(record))
        if (location := location_of(envelope)) is None:
            return None
        if envelope.type not in FACT_DECODERS:
            raise TooNew(name, f"has the type {quoted(envelope.type)}")
        fact = (decode_wholly if strict else decode_known_values)(FACT_DECODERS[envelope.type], envelope.data, name)
        if isinstance(fact, FleetApplied | FormatRaised) and fact.format:
            check_format(name, fact.format)
        return event_of(location, envelope, fact)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise SliceqError(f"The log is damaged at {where}: not an event ({error}).") from None
