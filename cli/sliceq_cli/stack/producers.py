"""The embedded broker's user for producers, who may write `requests`, read `events` and do nothing else.

It should log in by SCRAM: a producer goes on calling while `up` is stopped, and PLAIN tells a stranger its password.
PLAIN is offered too, since Kafka 4 refuses the SCRAM of older versions of librdkafka.
"""

import hashlib
import secrets

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import for_code
from aiokafka.protocol.admin import CreateAclsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import CompactArray, CompactBytes, CompactString, Int8, Int16, Int32, Schema, TaggedFields

from sliceq.log.kafka.cluster import Cluster, Topic
from sliceq.log.kafka.topics import with_admin
from sliceq_cli.stack.broker import PRODUCER, USER

MECHANISM = "SCRAM-SHA-512"

_SCRAM_SHA_512, _ITERATIONS = 2, 4096
_TOPIC, _GROUP = 2, 3
_LITERAL, _PREFIXED = 3, 4
_READ, _WRITE = 3, 4
_DENY, _ALLOW = 2, 3

_NAME, _TAGS = ("name", CompactString()), ("tags", TaggedFields)


class _Altered(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 51, 0
    SCHEMA = Schema(
        ("throttle", Int32),
        ("results", CompactArray(_NAME, ("error", Int16), ("message", CompactString()), _TAGS)),
        _TAGS,
    )


class _AlterCredentials(RequestStruct):  # type: ignore[misc]
    """AlterUserScramCredentials, which aiokafka lacks."""

    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 51, 0, True, _Altered
    _SECRET = ("iterations", Int32), ("salt", CompactBytes), ("salted_password", CompactBytes)
    SCHEMA = Schema(
        ("deletions", CompactArray(_NAME, ("mechanism", Int8), _TAGS)),
        ("additions", CompactArray(_NAME, ("mechanism", Int8), *_SECRET, _TAGS)),
        _TAGS,
    )


class _SetPassword(Request[_AlterCredentials]):  # type: ignore[misc]
    API_KEY = 51

    def __init__(self, password: str) -> None:
        self._password = password

    def build(self, struct: type[_AlterCredentials]) -> _AlterCredentials:
        """While the broker was open, anyone could give our own user a password for SCRAM."""
        salt = secrets.token_bytes(32)
        salted = hashlib.pbkdf2_hmac("sha512", self._password.encode(), salt, _ITERATIONS)
        return struct([(USER, _SCRAM_SHA_512, {})], [(PRODUCER, _SCRAM_SHA_512, _ITERATIONS, salt, salted, {})], {})


async def admit_producers(cluster: Cluster, password: str) -> None:
    rules = [
        (_TOPIC, cluster.name(Topic.REQUESTS), _LITERAL, _WRITE, _ALLOW),
        (_TOPIC, cluster.name(Topic.EVENTS), _LITERAL, _READ, _ALLOW),
        (_GROUP, "*", _LITERAL, _READ, _ALLOW),
        (_GROUP, cluster.name(""), _PREFIXED, _READ, _DENY),  # a member could take a service's partitions
    ]

    async def admit(admin: AIOKafkaAdminClient) -> None:
        errors = []
        for kind, name, pattern, operation, permission in rules:
            request = CreateAclsRequest(kind, name, pattern, f"User:{PRODUCER}", "*", operation, permission)
            errors += [error for error, _ in (await admin._send_request(request)).creation_responses]
        altered = await admin._send_request(_SetPassword(password))
        errors += [error for user, error, *_ in altered.results if user == PRODUCER]
        for error in filter(None, errors):
            raise for_code(error)()

    await with_admin(cluster, admit)
