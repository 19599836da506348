"""A job's SLICEQ_TOKEN. Nothing is stored: it names one attempt, and is good while the table has that attempt."""

import base64

import msgspec

from sliceq.agents.job_key import JobKey
from sliceq.model.errors import Code, Refused
from sliceq.model.jobs import SignedIn
from sliceq.model.names import split_name
from sliceq.model.resource import Resource
from sliceq_status.agents.work_ids import work_id
from sliceq_status.catalog import Catalog

PREFIX = "sliceq.job."
"""No other token has a dot."""
_PURPOSE = "a job's token"


class JobTokens:
    def __init__(self, key: JobKey, catalog: Catalog) -> None:
        self._key = key
        self._catalog = catalog

    def issue(self, resource: Resource) -> str:
        """Only for a request whose owner is vouched for. Every replica gives the same one."""
        assert resource.progress is not None
        claims = msgspec.json.encode([resource.name, work_id(resource), resource.progress.order])
        text = base64.urlsafe_b64encode(claims).decode().rstrip("=")
        return f"{PREFIX}{text}.{self._key.sign(_PURPOSE, [text])}"

    def holder(self, token: str) -> Resource | None:
        """None if it is not one of these tokens."""
        text, _, signature = token.removeprefix(PREFIX).partition(".")
        if not (token.startswith(PREFIX) and token.isascii() and self._key.has_signed(_PURPOSE, [text], signature)):
            return None
        name, work, order = msgspec.json.decode(base64.urlsafe_b64decode(text + "=="))
        self._catalog.require_caught_up()
        if (resource := self._catalog.resource(name)) and work_id(resource) == work:
            return resource
        if self._catalog.table.clocks.get(split_name(name).location, (0, 0))[0] < order:
            raise Refused(Code.UNAVAILABLE, "this status replica has not heard of the token's job yet; try again")
        raise Refused(Code.UNAUTHENTICATED, f"the token was that of an attempt of {name}, and has ended with it")

    def signed_in(self, holder: Resource) -> SignedIn | None:
        """Its seal was checked before its token was issued."""
        seal = self._catalog.definition_of(holder).seal
        return seal.signed_in if seal else None
