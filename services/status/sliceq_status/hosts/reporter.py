"""Passes on what agents say: news at once, and who has called at each tick."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from sliceq.model import limits
from sliceq.model.agents import HostReport, SuccessReport, WorkReport
from sliceq.model.commands import AgentReports
from sliceq.model.times import Millis, from_seconds
from sliceq.parsing.agent_reports import to_record
from sliceq_status.hosts.host_index import Host, HostIndex
from sliceq_status.hosts.reports import Report
from sliceq_status.store.catalog import Catalog
from sliceq_status.store.publisher import Publisher

_RESEND_SECONDS = 5
"""A report that the table does not show by then, or by the next heartbeat, is sent again."""
_LOOK_SECONDS = 0.25
_TICKS_PER_SILENCE = 30
"""A heartbeat waits for one tick and a silence is judged at another, so a host goes DOWN at most two ticks late."""
_BATCH_BYTES = 256 * limits.KIB
"""With the largest report on top, it is below the least that a topic takes."""

_Subject = tuple[str, str | bool]


def _subject(report: Report) -> _Subject:
    return report.host, report.is_second_pool if isinstance(report, HostReport) else report.name


@dataclass
class _Outbox:
    heard: set[str] = field(default_factory=set)
    unsent: dict[_Subject, Report] = field(default_factory=dict)
    recent: dict[_Subject, tuple[Report, float]] = field(default_factory=dict)
    sent_at: float = float("-inf")


def batches(location: str, interval: Millis, items: Iterable[str | Report]) -> Iterator[AgentReports]:
    """Of news, and of the names of hosts that were heard. There is one even of nothing, since it is a tick."""
    parts: list[list[str | Report]] = [[]]
    size = 0
    for item in items:
        if size > _BATCH_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(item)
        size += len(msgspec.json.encode(item)) + 1
    for part in parts:
        yield AgentReports(
            location=location,
            interval=interval,
            heard=tuple(each for each in part if isinstance(each, str)),
            hosts=tuple(each for each in part if isinstance(each, HostReport)),
            work=tuple(each for each in part if isinstance(each, WorkReport)),
            successes=tuple(each for each in part if isinstance(each, SuccessReport)),
        )


class Reporter:
    def __init__(self, publisher: Publisher, topic: str, catalog: Catalog, hosts: HostIndex) -> None:
        self._publisher = publisher
        self._topic = topic
        self._catalog = catalog
        self._hosts = hosts
        self._outboxes: dict[str, _Outbox] = defaultdict(_Outbox)
        self._has_unsent = asyncio.Event()

    def hear(self, location: str, host: Host, agent: str) -> None:
        """A call counts against a host's silence only if it comes from the agent that the host has."""
        if host.agent and host.agent.id == agent:
            self._outboxes[location].heard.add(host.name)

    def offer(self, location: str, reports: Iterable[Report], heartbeat_seconds: float) -> None:
        outbox, now = self._outboxes[location], time.monotonic()
        for each in reports:
            last, offered_at = outbox.recent.get(_subject(each), (None, 0.0))
            if each != last or now - offered_at > min(_RESEND_SECONDS, heartbeat_seconds):
                outbox.recent[_subject(each)] = each, now
                outbox.unsent[_subject(each)] = each
                self._has_unsent.set()

    async def run(self) -> None:
        """What comes while one batch is on its way makes up the next."""
        while True:
            self._has_unsent.clear()
            next_look = time.monotonic() + _LOOK_SECONDS
            if self._catalog.table.caught_up:  # until then, this replica takes no calls
                next_look = min([next_look, *await asyncio.gather(*map(self._send_if_due, self._catalog.fleets()))])
            with suppress(TimeoutError):
                async with asyncio.timeout(next_look - time.monotonic()):
                    await self._has_unsent.wait()

    async def _send_if_due(self, location: str) -> float:
        """Gives the time of its next tick."""
        silence = self._hosts.shortest_silence(location)
        if silence is None:
            self._outboxes.pop(location, None)
            return float("inf")
        outbox, now = self._outboxes[location], time.monotonic()
        interval = max(silence / _TICKS_PER_SILENCE, _LOOK_SECONDS)
        if outbox.unsent or now >= outbox.sent_at + interval:
            outbox.sent_at = now
            outbox.recent = {key: last for key, last in outbox.recent.items() if now - last[1] <= _RESEND_SECONDS}
            await self._send(location, from_seconds(interval), outbox)
        return outbox.sent_at + interval

    async def _send(self, location: str, interval: Millis, outbox: _Outbox) -> None:
        heard, unsent = outbox.heard, outbox.unsent
        outbox.heard, outbox.unsent = set(), {}
        try:
            for batch in batches(location, interval, [*sorted(heard), *unsent.values()]):
                await self._publisher.send(self._topic, to_record(batch), batch.subject.encode())
        except TopicAuthorizationFailedError:
            raise  # or no job would ever end, and nothing would say why
        except (KafkaError, TimeoutError):
            outbox.heard, outbox.unsent = heard | outbox.heard, unsent | outbox.unsent
            await asyncio.sleep(_LOOK_SECONDS)
            self._has_unsent.set()
