"""Folds a recorded log again, and says where it stops making sense."""

from collections.abc import Callable

from sliceq.core.index.location import Location
from sliceq.core.state.fold import BrokenLog, fold
from sliceq.model.errors import SliceqError
from sliceq.model.events import Event
from sliceq.model.times import Millis, to_rfc3339
from sliceq.storage.events import read_event

Observer = Callable[[Event, Location], None]
"""Told of each event once it is folded."""


class Incomplete(SliceqError):
    """Old events are gone, so no answer from the log can be trusted."""

    @classmethod
    def beginning_with(cls, event: Event) -> "Incomplete":
        begins = f"it begins at {to_rfc3339(event.time)}, with seq {event.data.seq}"
        return cls(f"The log of {event.location} is incomplete: {begins}.")


class Replay:
    """It holds live state only, however long the log is."""

    def __init__(
        self, until: Millis | None = None, observe: Observer = lambda *_: None, *, strict: bool = False
    ) -> None:
        self.locations: dict[str, Location] = {}
        self.events = 0
        self._until = until
        self._strict = strict
        self._observe = observe

    def feed(self, record: bytes, where: str) -> None:
        """`where` names the record's place in its file or topic."""
        event = read_event(record, where, strict=self._strict)
        if event is None:
            return
        if event.location not in self.locations:
            if event.data.seq != 1:
                raise Incomplete.beginning_with(event)
            self.locations[event.location] = Location(event.location)
        location = self.locations[event.location]
        if self._until is not None and event.time > self._until:
            return
        try:
            fold(location, event)
        except (BrokenLog, AssertionError, LookupError) as error:
            cause = str(error) if isinstance(error, BrokenLog | AssertionError) else f"it names an unknown {error}"
            raise SliceqError(f"The log is damaged at {where} ({event.location}/{event.data.seq}): {cause}.") from None
        location.take_changes()
        self.events += 1
        self._observe(event, location)
