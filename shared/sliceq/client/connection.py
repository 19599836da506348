"""The part of the client that needs no views: settings, names, and the API's plain JSON. It loads quickly."""

import json
import os
import re
import ssl
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from sliceq.client.local import local_system
from sliceq.client.logins import Session, kept_login
from sliceq.client.transport import Transport, base_url, trusting
from sliceq.model import names
from sliceq.model.errors import Code, Refused, SliceqError, quoted, some
from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq.parsing.request_ids import with_request_id

if TYPE_CHECKING:
    from sliceq.client.execution import Execution

DEFAULT_URL = "http://127.0.0.1:8080"
DEFAULT_PROJECT = "default"

Json = dict[str, Any]

_GOOGLES_PREFIX = re.compile(r"^(https:)?//tpu\.googleapis\.com/(v2[a-z0-9]*/)?")


class Connection:
    def __init__(
        self,
        url: str | None = None,
        *,
        project: str | None = None,
        location: str | None = None,
        owner: str | None = None,
        token: str | None = None,
        retry_seconds: float = 5,
        tls_ca: Path | str | ssl.SSLContext | None = None,
    ) -> None:
        self.project = project or os.environ.get("SLICEQ_PROJECT") or None
        self.location = location or os.environ.get("SLICEQ_LOCATION") or None
        self.owner = owner or os.environ.get("SLICEQ_OWNER") or None
        url = url or os.environ.get("SLICEQ_URL")
        token = token or os.environ.get("SLICEQ_TOKEN")
        tls_ca = tls_ca or os.environ.get("SLICEQ_TLS_CA")
        self._default_project = None if token else DEFAULT_PROJECT
        self._only_location: str | None = None
        if (local := local_system()) and base_url(url or local.url).replace(
            "//localhost:", "//127.0.0.1:"
        ) == local.url:
            url = local.url
            if not token:
                token, self._default_project, self._only_location = local.token, local.project, local.location
        trust = tls_ca if isinstance(tls_ca, ssl.SSLContext) else trusting(tls_ca)
        self._transport = Transport(url or DEFAULT_URL, token, retry_seconds, trust)
        if not token and (login := kept_login(self._transport.url)):
            self._transport.session = Session(self._transport.url, login, self._transport.post_as_nobody)
            self._default_project = None

    @classmethod
    def over(cls, other: "Connection") -> Self:
        """With the other's settings and sockets."""
        made = cls.__new__(cls)
        vars(made).update(vars(other))
        return made

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def parent(self) -> str:
        """With no project it is the token's only one, or else `default`; with no location, the fleet's only one."""
        return str(names.Parent(self._one_project(), self.one_location()))

    def full_name(self, name: str) -> str:
        name = _GOOGLES_PREFIX.sub("", name)
        if names.parse_name(name):
            return name
        if not names.is_id(name):
            problem = f"is neither projects/P/locations/L/queuedResources/ID nor an id of {names.ID_RULE}"
            raise Refused(Code.INVALID_ARGUMENT, f"{quoted(name)} {problem}")
        return f"{self.parent()}/queuedResources/{name}"

    def read(self, path: str, **params: Any) -> Json:
        """Gets any path below `/sliceq/v1/`, and gives the answer's JSON."""
        answer: Json = json.loads(self._transport.get(quote(path), **params))
        return answer

    def submit(self, command: Mapping[str, Any]) -> Json:
        """Sends any record of the requests or admin topic, and gives the answer's JSON."""
        answer: Json = json.loads(self._transport.post("requests", self._signed(command)))
        return answer

    def submit_batch(self, commands: Sequence[Mapping[str, Any]]) -> list[Json | Refused]:
        """Up to 256 records of the requests topic, in no set order. Gives the answer or the refusal of each."""
        signed = [*map(self._signed, commands)]
        results = json.loads(self._transport.post("requests:batch", {"commands": signed}))["results"]
        return [
            each.get("resource") or Refused(Code(each["error"]["code"]), each["error"]["message"]) for each in results
        ]

    def _signed(self, command: Mapping[str, Any]) -> Json:
        return with_request_id({**({"owner": self.owner} if self.owner else {}), **command})

    def try_out(self, command: Mapping[str, Any]) -> Json:
        """What would become of a create."""
        answer: Json = json.loads(self._transport.post("requests:dryRun", command))
        return answer

    def enter(self, name: str, rank: int, start: Mapping[str, Any]) -> "Execution":
        """Opens `exec` with any first message."""
        from sliceq.client.execution import Execution  # WebSockets are slow to load

        return Execution(self._transport, f"{quote(self.full_name(name))}/exec", rank, start)

    def enter_resumably(
        self, name: str, rank: int, start: Mapping[str, Any], warn: Callable[[str], None]
    ) -> "Execution":
        """The same, for a command that must outlast restarts. `warn` is told if a cut has lost some output."""
        from sliceq.client.resumable_execution import ResumableExecution

        return ResumableExecution(self._transport, f"{quote(self.full_name(name))}/exec", rank, start, warn)

    def create_command(
        self, name: str, body: Mapping[str, Any], request_id: str | None = None, replace: bool = False
    ) -> Json:
        """The record that `create_from` sends."""
        parent, _, id_ = self.full_name(name).rpartition("/queuedResources/")
        create = {"parent": parent, "queuedResourceId": id_, "queuedResource": body, "requestId": request_id}
        return {"create": create | {"replace": True} if replace else create}

    def whoami(self) -> str | None:
        """The owner that the client's requests get: its token's user, or else `owner`."""
        return self.read("caller").get("name") or self.owner

    def _one_project(self) -> str:
        if self.project:
            return self.project
        if self._default_project is None:
            self._default_project = self._only_project() or DEFAULT_PROJECT
        return self._default_project

    def _only_project(self) -> str | None:
        """The one in which the token may act, if it may in no other."""
        caller = self.read("caller")
        projects = caller.get("projects", [])
        has_one = len(projects) == 1 and not caller["operator"] and projects != [EVERY_OTHER_PROJECT]
        return projects[0] if has_one else None

    def one_location(self) -> str:
        if self.location:
            return self.location
        if self._only_location is None:
            locations = [*self.read("fleet")["locations"]]
            if len(locations) != 1:
                raise SliceqError(
                    f"Name a location with --location or SLICEQ_LOCATION: {some(locations) or 'none yet'}."
                )
            self._only_location = locations[0]
        return self._only_location
