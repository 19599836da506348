"""Keeps out of `admitted` what needs more than the system's level: an older provisioner would stop on it for ever."""

import asyncio

import structlog
from aiokafka.errors import TopicAuthorizationFailedError

from sliceq.kafka.cluster import Cluster, Topic
from sliceq.kafka.denials import missing_acl
from sliceq.kafka.levels import read_levels, system_level
from sliceq.model import formats
from sliceq.model.commands import Command
from sliceq.model.errors import Code, Error

_log = structlog.get_logger()


class LevelCheck:
    """Levels only rise, so it looks only when a command needs more than it last saw. Call it off the event loop."""

    def __init__(self, cluster: Cluster, partitions: int) -> None:
        self._cluster = cluster
        self._partitions = partitions
        self._level: int | None = None
        self._missing_acl: str | None = None
        self._has_looked = False

    def begin_batch(self) -> None:
        """One look serves a batch, all of which was published before it."""
        self._has_looked = False

    def refusal_of(self, command: Command) -> Error | None:
        needed, field = formats.needed_for(command)
        if needed <= (self._level or formats.FIRST):
            return None
        if not self._has_looked:
            self._look()
        if self._missing_acl:
            problem = f"{field}: needs format {needed}, and admission cannot tell whether this system has it"
            return Error(Code.FAILED_PRECONDITION, f"{problem}: {self._missing_acl}")
        return formats.refusal_at(self._level, command)

    def _look(self) -> None:
        self._has_looked, self._missing_acl = True, None
        try:
            self._level = system_level(asyncio.run(read_levels(self._cluster, self._partitions))) or self._level
        except TopicAuthorizationFailedError:
            self._missing_acl = missing_acl(self._cluster, f"read the topic {self._cluster.name(Topic.STATE)}")
            _log.error("the format level cannot be read", cause=self._missing_acl)
