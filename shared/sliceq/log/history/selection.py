"""Picks a range of the log. It folds nothing, so it needs the log to be whole only within that range."""

from dataclasses import dataclass, field

from sliceq.log.history.replay import Incomplete
from sliceq.log.storage.events import read_event
from sliceq.model.cloudevents import decode_envelope
from sliceq.model.errors import SliceqError
from sliceq.model.events import Event, Restored
from sliceq.model.names import ids_in
from sliceq.model.times import Millis, from_rfc3339


@dataclass
class Selection:
    since: Millis | None = None
    until: Millis | None = None
    project: str | None = None
    location: str | None = None
    name: str | None = None
    """A full resource name, or an id."""
    _seqs: dict[str, int] = field(default_factory=dict)

    def picks(self, record: bytes, where: str) -> bool:
        """Give it every record, in order."""
        if event := read_event(record, where):
            self._check_follows(event, where)
            subject, time = event.subject, event.time
        else:
            refusal = decode_envelope(record)
            subject, time = refusal.subject or "", from_rfc3339(refusal.time)
        ids = ids_in(subject)
        return (
            (self.since or 0) <= time
            and (self.until is None or time <= self.until)
            and self.project in (None, ids.get("projects"))
            and self.location in (None, ids.get("locations"))
            and self.name in (None, subject, ids.get("queuedResources"))
        )

    def _check_follows(self, event: Event, where: str) -> None:
        last, seq = self._seqs.get(event.location), event.data.seq or 0
        self._seqs[event.location] = seq
        before = event.data.after_seq if isinstance(event.data, Restored) else seq - 1
        if before == (last or 0) or event.time < (self.since or 0):
            return
        if last is None:
            raise Incomplete.beginning_with(event)
        raise SliceqError(f"The log is damaged at {where}: seq {seq} of {event.location} cannot follow seq {last}.")
