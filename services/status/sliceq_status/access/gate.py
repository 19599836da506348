"""Turns a bearer token into a caller, by a file that may change at any time."""

from pathlib import Path
from typing import NamedTuple

import structlog
from prometheus_client import Gauge

from sliceq.model.errors import Code, Refused, SliceqError, quoted
from sliceq.model.resource import Resource
from sliceq.parsing import hostlists
from sliceq.parsing.tokens import UserDocument, hash_token, read_tokens_file
from sliceq_status.access.caller import UNRESTRICTED, Caller
from sliceq_status.access.job_tokens import JobTokens

FILE_IS_BROKEN = Gauge(
    "sliceq_tokens_file_broken", "1 while the tokens file cannot be read, and its last version holds"
)

_log = structlog.get_logger()


class _Hosts(NamedTuple):
    """What a host token is for."""

    name: str
    hosts: frozenset[str]
    location: str | None


class _Contents(NamedTuple):
    users: dict[str, UserDocument]
    bearers: dict[str, Caller | _Hosts]
    """By each token's hash."""


class Gate:
    """With no file, everyone may do everything."""

    def __init__(
        self, file: Path | None, operator_hash: str | None = None, job_tokens: JobTokens | None = None
    ) -> None:
        self._file = file
        self._built_in = {operator_hash: UNRESTRICTED} if operator_hash else {}
        self._job_tokens = job_tokens
        self._version = _version(file) if file else None
        self._contents = _read(file) if file else _Contents({}, {})

    @property
    def is_open(self) -> bool:
        return self._file is None

    def authenticate(self, authorization: str | None) -> Caller:
        bearer = self._bearer(authorization)
        if isinstance(bearer, _Hosts):
            raise Refused(Code.PERMISSION_DENIED, f"{bearer.name} has a host token, which is only for `sliceq agent`")
        return bearer

    def authenticate_host(self, authorization: str | None, location: str, host: str) -> None:
        """Not even an operator passes, since a host's orders have its jobs' secrets."""
        bearer = self._bearer(authorization)
        is_its_own = isinstance(bearer, _Hosts) and host in bearer.hosts and bearer.location in (None, location)
        if not (is_its_own or bearer is UNRESTRICTED):
            problem = f"{bearer.name} has no host token for {quoted(host)} in {quoted(location)}"
            raise Refused(Code.PERMISSION_DENIED, f"{problem}; make one with `sliceq token create NAME --hosts LIST`")

    def user(self, name: str) -> UserDocument | None:
        self._reload()
        return self._contents.users.get(name)

    def _bearer(self, authorization: str | None) -> Caller | _Hosts:
        if self._file is None:
            return UNRESTRICTED
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            raise Refused(Code.UNAUTHENTICATED, "a token is needed: set SLICEQ_TOKEN, or send `Authorization: Bearer`")
        self._reload()
        digest = hash_token(token.strip())
        if bearer := self._contents.bearers.get(digest) or self._built_in.get(digest):
            return bearer
        if self._job_tokens and (job := self._job_tokens.holder(token.strip())):
            return self._on_behalf_of(job)
        raise Refused(Code.UNAUTHENTICATED, "the token is not known here; ask an operator for a new one")

    def _on_behalf_of(self, job: Resource) -> Caller:
        user = self._contents.users.get(job.owner or "")
        if not (job.owner and user and user.tokens and _caller(job.owner, user).may_use(job.project)):
            raise Refused(Code.UNAUTHENTICATED, f"the token is a job's, whose owner has lost access to {job.project}")
        return Caller(job.owner, frozenset({job.project}), job=job.name)

    def _reload(self) -> None:
        """A slip in the file must not lock everyone out: their heartbeats would stop, and with them their jobs."""
        if self._file is None or (version := _version(self._file)) == self._version:
            return
        self._version = version
        try:
            self._contents = _read(self._file)
        except SliceqError as error:
            FILE_IS_BROKEN.set(1)
            _log.error("the tokens file is broken, so its last version still holds", cause=str(error))
        else:
            FILE_IS_BROKEN.set(0)
            _log.info("read the tokens file", tokens=len(self._contents.bearers))


def _version(file: Path) -> object:
    try:
        status = file.stat()
    except OSError as error:
        return error.errno
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _caller(name: str, user: UserDocument) -> Caller:
    return Caller(name, frozenset(user.projects), user.operator)


def _read(file: Path) -> _Contents:
    entries, bearers = read_tokens_file(file), dict[str, Caller | _Hosts]()
    for name, entry in entries.items():
        hosts = _Hosts(name, frozenset(hostlists.expand(entry.hosts)), entry.location) if entry.hosts else None
        bearers |= dict.fromkeys(entry.tokens, hosts or _caller(name, entry))
    return _Contents({name: entry for name, entry in entries.items() if not entry.hosts}, bearers)
