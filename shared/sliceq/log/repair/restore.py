"""Restores a system from an export: it publishes the events again, marks each log, and rebuilds `state`."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from sliceq.core.lifecycle.admin import mark_restore
from sliceq.core.lifecycle.decision import Decision
from sliceq.log.history.replay import Replay
from sliceq.log.history.sources import Progress, read_events_topic, read_file, records_in
from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.failures import run_once
from sliceq.log.kafka.topics import prepare_topics
from sliceq.log.kafka.transactions import Outgoing, routed_event
from sliceq.log.repair.rebuild import PartitionRebuild, sole_writer
from sliceq.model import limits
from sliceq.model.causes import Cause
from sliceq.model.cloudevents import decode_envelope, encode_event, location_of
from sliceq.model.errors import SliceqError, some
from sliceq.model.events import FormatRaised, Restored
from sliceq.model.settings import Settings
from sliceq.runtime.clock import now

_TRANSACTION_BYTES = 8 * limits.MIB


class _Present:
    """What the cluster has already: nothing, or what an interrupted restore of the same export left."""

    def __init__(self, lengths: Counter[str]) -> None:
        """`lengths` are those of the export's logs."""
        self._lengths = lengths
        self.marked: set[str] = set()
        self.counts: Counter[str] = Counter()
        self.digests: dict[str, Any] = defaultdict(hashlib.sha256)
        self.refusals: set[bytes] = set()

    def add(self, record: bytes, _where: str = "") -> None:
        location = location_of(envelope := decode_envelope(record))
        if location is None:
            self.refusals.add(hashlib.sha256(record).digest())
        elif self.counts[location] == self._lengths[location] and envelope.type in (FormatRaised.TYPE, Restored.TYPE):
            if envelope.type == Restored.TYPE:
                self.marked.add(location)
        else:
            self.counts[location] += 1
            self.digests[location].update(record)


class Restore:
    def __init__(self, cluster: Cluster, export: Path) -> None:
        self._lengths: Counter[str] = Counter()
        self.replay = Replay(observe=lambda event, _: self._lengths.update([event.location]), strict=True)
        self._cluster = cluster
        self._export = export
        self._present = _Present(self._lengths)
        self._partitions = 0

    def check_export(self, progress: Progress) -> None:
        read_file(self._export, self.replay.feed, progress)
        if not self.replay.events:
            raise SliceqError(f"{self._export} holds no events.")

    def run(self, progress: Progress) -> None:
        """After `check_export`. It refuses a cluster with another history before it writes anything."""
        self._partitions = run_once(self._cluster, prepare_topics(self._cluster))[Topic.EVENTS]
        read_events_topic(self._cluster, self._present.add, lambda _: None)
        self._check_is_same_history()
        run_once(self._cluster, self._publish(progress))
        for partition in range(self._partitions):
            rebuild = PartitionRebuild(self._cluster, partition, is_restore=True)
            if run_once(self._cluster, rebuild.preview()):
                run_once(self._cluster, rebuild.rewrite())

    def advice(self) -> list[str]:
        """After `run`: what its operator must do next, in lines."""
        resources = (each for location in self.replay.locations.values() for each in location.resources.values())
        if not (paused := sum(each.pause_cause == Cause.RESTORED for each in resources)):
            return []
        return [
            f"Unfinished jobs are paused ({paused:,} in all), since they may have run after the export was taken.",
            "Those that still run go on, and agents report those that have succeeded. Once the hosts are UP, look",
            "through `sliceq list`, release what should not run again (with --succeeded if it did), and then:",
            f"  sliceq update --resume --paused-by {Cause.RESTORED}",
        ]

    def _marks(self) -> Iterator[bytes]:
        for name, location in self.replay.locations.items():
            mark_restore(decision := Decision(location, now(), Settings()))
            if name not in self._present.marked:
                yield from map(encode_event, decision.events)

    def _check_is_same_history(self) -> None:
        present, expected = self._present, _Present(self._lengths)
        for record, _ in records_in(self._export, lambda _: None) if present.counts else ():
            location = location_of(decode_envelope(record))
            if location and expected.counts[location] < present.counts[location]:
                expected.add(record)
        if others := [
            name for name, ours in present.digests.items() if ours.digest() != expected.digests[name].digest()
        ]:
            raise SliceqError(
                f"{self._cluster.name(Topic.EVENTS)} at {self._cluster.bootstrap} has events of {some(others)} that "
                "the export lacks; restore onto an empty cluster, or under another --topic-prefix."
            )

    async def _publish(self, progress: Progress) -> None:
        async with AsyncExitStack() as stack:
            writers = [await stack.enter_async_context(sole_writer(self._cluster, n)) for n in range(self._partitions)]
            batches: list[list[Outgoing]] = [[] for _ in writers]

            async def commit() -> None:
                for writer, batch in zip(writers, batches, strict=True):
                    await writer.commit(batch, None)
                    batch.clear()

            size = 0
            for record, _ in records_in(self._export, progress):
                if not self._skip_if_present(record):
                    outgoing = routed_event(record, self._partitions)
                    batches[outgoing.partition].append(outgoing)
                    size += len(record)
                if size > _TRANSACTION_BYTES:
                    await commit()
                    size = 0
            for record in self._marks():
                outgoing = routed_event(record, self._partitions)
                batches[outgoing.partition].append(outgoing)
            await commit()

    def _skip_if_present(self, record: bytes) -> bool:
        location = location_of(decode_envelope(record))
        if location is None:
            return hashlib.sha256(record).digest() in self._present.refusals
        self._present.counts[location] -= 1
        return self._present.counts[location] >= 0
