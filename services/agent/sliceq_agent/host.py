"""Makes the host as its orders say, and says what is on it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Iterator

import structlog
from msgspec.structs import replace

from sliceq.agents.messages import BadChip, Ending, Orders, Work, WorkState
from sliceq.model.causes import Cause
from sliceq_agent import store
from sliceq_agent.keeping import host_faults
from sliceq_agent.keeping.accounts import Cannot
from sliceq_agent.keeping.stopping import lost
from sliceq_agent.keeping.talk import Deadlines, Gone, write_whole
from sliceq_agent.kept import Kept
from sliceq_agent.room import Room
from sliceq_agent.starter import Starter
from sliceq_agent.store import Files, Record

_log = structlog.get_logger()

_SECONDS_FOR_AN_ORDER = 2
"""At a run limit, sliceq may give a later deadline than the notice does."""
_HELD = "a process that will not die holds its chips"


class Host:
    def __init__(
        self, starter: Starter, room: Room, tasks: asyncio.TaskGroup, seconds_to_die: float, changed: Callable[[], None]
    ) -> None:
        self._starter, self._tasks, self._seconds_to_die, self._changed = starter, tasks, seconds_to_die, changed
        self._room = room
        self.orders: Orders | None = None
        self.has_orders = asyncio.Event()
        self.ordered: dict[str, Work] = {}
        self.kept: dict[str, Kept] = {}
        """What may have a process."""
        self.released_at: dict[int, float] = {}
        """When work was last gone from each accelerator."""
        self.on_gone: Callable[[Files], None] = lambda _: None
        self._ordered_at = 0.0
        self._gone: dict[str, Ending | None] = {}
        for files in store.unfinished():
            if record := store.load(files.record, Record):
                self._watch(Kept(record, self._heard))
            else:
                files.socket.unlink()

    def obey(self, orders: Orders) -> None:
        self.orders, self._ordered_at = orders, time.monotonic()
        self.ordered = {work.id: work for work in orders.work}
        self.has_orders.set()
        self._settle()

    def waiting(self) -> list[Work]:
        return [work for work in self.ordered.values() if work.id not in self.kept and work.id not in self._gone]

    def states(self) -> Iterator[WorkState]:
        """Stuck work is gone, in the same call that drains its chips, so that its other hosts are not held for good."""
        for work, kept in self.kept.items():
            if kept.stuck:
                yield WorkState(id=work, gone=True, ending=kept.stuck.ending)
            elif kept.has_started or work not in self.ordered:
                yield WorkState(id=work, idle=kept.is_idle)
        for work, ending in self._gone.items():
            yield WorkState(id=work, gone=True, ending=ending)

    def youngest_age(self) -> float:
        return time.monotonic() - max((kept.began_at for kept in self.kept.values()), default=-math.inf)

    def bad_chips(self) -> Iterator[BadChip]:
        for kept in self.kept.values():
            if kept.stuck is not None:
                reason = f"processes of {kept.record.name} will not die: {', '.join(map(str, kept.stuck.processes))}"
                for chip in kept.record.chips:
                    yield BadChip(
                        chip=chip, is_cpu=kept.record.is_cpu, cause=Cause.UNKILLABLE, reason=reason, lasting=True
                    )

    def _settle(self) -> None:
        if self.orders is None:
            return
        self._gone = {work: ending for work, ending in self._gone.items() if work in self.ordered}
        is_clearing = False
        for kept in self.kept.values():
            if work := self.ordered.get(kept.record.id):
                kept.hold_to(self._deadlines(work))
            else:
                kept.hold_to(Deadlines(kill=0, why="sliceq no longer has it on this host"))
                is_clearing |= kept.stuck is None
        for work in self.waiting():
            self._take_up(work, self.orders, is_clearing)
        self._changed()

    def _take_up(self, work: Work, orders: Orders, is_clearing: bool) -> None:
        files = Files.of(work.name, work.uid, work.id)
        holders = [kept for kept in self.kept.values() if _share_chips(work, kept.record)]
        if work.has_started or files.record.exists() or files.ending.exists():
            gone = store.load(files.ending, Gone) or Gone(ending=lost("its host has lost track of it"))
            self._note_gone(work.id, work.name, gone.ending)
        elif work.kill_in_seconds is not None:
            self._never_start(work, files, None)
        elif any(kept.stuck for kept in holders):
            self._never_start(work, files, host_faults.given_back(Cause.UNKILLABLE, _HELD))
        elif not (is_clearing or holders):
            try:
                self._watch(self._starter.start(work, orders, self._deadlines(work), self._heard))
            except Cannot as error:
                with contextlib.suppress(OSError):
                    files.socket.unlink()
                self._never_start(work, files, error.ending)

    def _never_start(self, work: Work, files: Files, ending: Ending | None) -> None:
        """On disk too: after a restart, a replica that is behind may order it again."""
        with contextlib.suppress(OSError):
            files.record.parent.mkdir(exist_ok=True)
            write_whole(files.ending, Gone(ending=ending))
        self._note_gone(work.id, work.name, ending)

    def _note_gone(self, work: str, name: str, ending: Ending | None) -> None:
        if ending and (fault := ending.fault):
            _log.warning("the host cannot start work", name=name, cause=fault.cause, problem=ending.message)
            if self._room.problem and not fault.lasting:
                ending = replace(ending, fault=replace(fault, is_known=True))
            self._room.note(fault)
        self._gone[work] = ending

    def _deadlines(self, work: Work) -> Deadlines:
        def after(seconds: float | None) -> float | None:
            return None if seconds is None else self._ordered_at + seconds

        return Deadlines(
            limit=after(work.ends_in_seconds),
            ends_at=work.ends_at,
            notice_seconds=max(work.notice_seconds, _SECONDS_FOR_AN_ORDER),
            kill=after(work.kill_in_seconds),
            why=work.why_it_stops and work.why_it_stops[:1000],
            is_unwarned=work.stops_unwarned,
        )

    def _heard(self) -> None:
        if any(kept.stuck is not None for kept in self.kept.values()):
            self._settle()  # other work need wait for it no longer
        self._changed()

    def _watch(self, kept: Kept) -> None:
        self.kept[kept.record.id] = kept
        self._tasks.create_task(self._until_gone(kept))

    async def _until_gone(self, kept: Kept) -> None:
        record = kept.record
        self._note_gone(record.id, record.name, ending := await kept.run(self._seconds_to_die))
        del self.kept[record.id]
        if not record.is_cpu:
            self.released_at.update(dict.fromkeys(record.chips, time.monotonic()))
        kept.gone.set()
        _log.info("work is gone", name=record.name, attempt=record.attempt, status=ending and ending.status)
        self.on_gone(kept.files)
        self._settle()
        self._changed()


def _share_chips(work: Work, record: Record) -> bool:
    return work.is_cpu == record.is_cpu and not set(work.chips).isdisjoint(record.chips)
