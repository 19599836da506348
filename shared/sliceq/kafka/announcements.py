"""How a service tells its consumer group which format it reads, and how others find that out.

A worker says it in its subscription: one that comes back under its `--worker-id` keeps the client id that the broker
had for it, whichever release it is now. Status says it in its client id, since Faust has a use for the subscription.
"""

import asyncio
import os
import re
import socket
import time
import uuid
from functools import partial
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.errors import GroupAuthorizationFailedError, for_code

from sliceq.kafka.cluster import Cluster
from sliceq.kafka.denials import missing_acl
from sliceq.kafka.topics import with_admin
from sliceq.model.formats import FIRST, LATEST

ADMISSION, PROVISIONER, STATUS = "admission", "provisioner", "status"

ANNOUNCEMENT = f"+format-{LATEST}"
_ANNOUNCED = re.compile(r"\+format-([0-9]{1,9})$")
_POLL_SECONDS = 0.5


def process_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


def status_client_id() -> str:
    return process_name() + ANNOUNCEMENT


def new_status_group(cluster: Cluster) -> str:
    """A group of its own gives a replica every partition."""
    return cluster.name(f"{STATUS}.{uuid.uuid4().hex}")


class RunningService(NamedTuple):
    service: str
    name: str
    reads: int | None
    """The highest format. None while its group rebalances, when the broker does not tell."""

    def __str__(self) -> str:
        return f"{self.service} {self.name}"


class Roster(NamedTuple):
    services: list[RunningService]
    missing_acls: list[str]
    """A sentence for each. With any, more may be running than is listed."""


async def read_roster(cluster: Cluster, patience_seconds: float) -> Roster:
    """It waits that long for groups that rebalance."""
    deadline = time.monotonic() + patience_seconds
    while True:
        roster = await with_admin(cluster, partial(_read_roster, cluster))
        if all(each.reads for each in roster.services) or time.monotonic() > deadline:
            return roster
        await asyncio.sleep(_POLL_SECONDS)


async def _read_roster(cluster: Cluster, admin: AIOKafkaAdminClient) -> Roster:
    status = re.compile(re.escape(cluster.name(STATUS)) + r"\.[0-9a-f]{32}")
    listed = sorted(group for group, *_ in await admin.list_consumer_groups() if status.fullmatch(group))
    groups = {
        ADMISSION: [cluster.name(ADMISSION)],
        PROVISIONER: [cluster.name(PROVISIONER)],
        # A listing leaves out what we may not describe. Asking for a name that nobody has shows whether we may.
        STATUS: [*listed, new_status_group(cluster)],
    }
    roster = Roster([], [])
    for service, names in groups.items():
        try:
            for name in names:
                roster.services.extend(await _members(admin, service, name))
        except GroupAuthorizationFailedError:
            pattern = cluster.name(f"{STATUS}.*" if service == STATUS else service)
            roster.missing_acls.append(missing_acl(cluster, f"describe the group {pattern}"))
    return roster


async def _members(admin: AIOKafkaAdminClient, service: str, group: str) -> list[RunningService]:
    (response,) = await admin.describe_consumer_groups([group])
    ((code, _, _, _, _, members, *_),) = response.groups
    if code:
        raise for_code(code)(group)
    return [
        RunningService(
            service, f"{_ANNOUNCED.sub('', client)} at {host.lstrip('/')}", _reads(service, client, metadata)
        )
        for _, client, host, metadata, *_ in members
    ]


def _reads(service: str, client_id: str, subscription: bytes) -> int | None:
    if service == STATUS:
        said = client_id
    elif subscription:
        said = (ConsumerProtocolMemberMetadata.decode(subscription).user_data or b"").decode(errors="replace")
    else:
        return None
    announced = _ANNOUNCED.search(said)
    return int(announced[1]) if announced else FIRST
