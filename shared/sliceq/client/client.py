"""The Python client. The command line is built on it."""

import json
import os
import re
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack
from urllib.parse import quote

from sliceq.client.activity_views import ActivitiesView, QueueActivitiesView
from sliceq.client.asking import Options, Span, job, queued_resource
from sliceq.client.deadline import within
from sliceq.client.fleet_views import fleets_json, with_actual_drivers
from sliceq.client.transport import Transport, trusting
from sliceq.client.views import (
    CallerView,
    EventView,
    FleetView,
    HostList,
    HostView,
    ResourcePage,
    ResourceView,
    with_cause,
)
from sliceq.model import names
from sliceq.model.errors import Code, Ended, Refused, SliceqError, TimedOut, Unavailable, quoted, some
from sliceq.model.fleet import EVERY_OTHER_PROJECT, HostState
from sliceq.model.lifecycle import FINISHED, State
from sliceq.parsing.request_ids import with_request_id

DEFAULT_URL = "http://127.0.0.1:8080"
DEFAULT_PROJECT = "default"

_POLL_SECONDS = 20
_RECONNECT_SECONDS = 0.5
_FIRST_LOOK_SECONDS = 1
"""So that a wait with no time to spare still sees how things stand."""
_GOOGLES_PREFIX = re.compile(r"^(https:)?//tpu\.googleapis\.com/(v2[a-z0-9]*/)?")


def has_reached(resource: ResourceView, state: State) -> bool:
    return resource.state is state or (state is not State.ACTIVE and state in (s.state for s in resource.history))


def _fleet_view(answer: dict[str, Any]) -> FleetView:
    return FleetView(locations=with_actual_drivers(answer["locations"]))


class Client:
    """Arguments left out come from SLICEQ_URL, SLICEQ_PROJECT, and likewise up to SLICEQ_TOKEN and SLICEQ_TLS_CA.

    A `name` is a full resource name, or an id within the client's project and location. Every write
    carries a request id, and is tried again for `retry_seconds` while sliceq is unavailable.
    """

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
        url = url or os.environ.get("SLICEQ_URL") or DEFAULT_URL
        verify = tls_ca if isinstance(tls_ca, ssl.SSLContext) else trusting(tls_ca or os.environ.get("SLICEQ_TLS_CA"))
        token = token or os.environ.get("SLICEQ_TOKEN")
        self._transport = Transport(url, token, retry_seconds, verify)
        self._default_project = None if token else DEFAULT_PROJECT
        self._only_location: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def parent(self) -> str:
        """With no project it is the token's only one, or else `default`; with no location, the fleet's only one."""
        return str(names.Parent(self._one_project(), self._one_location()))

    def full_name(self, name: str) -> str:
        name = _GOOGLES_PREFIX.sub("", name)
        if names.parse_name(name):
            return name
        if not names.is_id(name):
            problem = f"is neither projects/P/locations/L/queuedResources/ID nor an id of {names.ID_RULE}"
            raise Refused(Code.INVALID_ARGUMENT, f"{quoted(name)} {problem}")
        return f"{self.parent()}/queuedResources/{name}"

    def submit(self, command: Mapping[str, Any]) -> dict[str, Any]:
        """Sends any record of the requests or admin topic, and gives the answer's JSON."""
        owner = {"owner": self.owner} if self.owner else {}
        answer: dict[str, Any] = json.loads(self._transport.post("requests", with_request_id({**owner, **command})))
        return answer

    def create(
        self, name: str, accelerator_type: str, *, request_id: str | None = None, **options: Unpack[Options]
    ) -> ResourceView:
        """Asks for slices of a type such as `h100-16`, and returns once the request is queued or placed."""
        return self.create_from(name, queued_resource(accelerator_type, **options), request_id=request_id)

    def submit_job(
        self,
        name: str,
        accelerator_type: str,
        command: Sequence[str] = (),
        *,
        script: str | None = None,
        env: Mapping[str, str] | None = None,
        workdir: Path | str | None = None,
        output: Path | str | None = None,
        error: Path | str | None = None,
        each_host: bool = False,
        retries: int = 0,
        signal: str | None = None,
        signal_before: Span | None = None,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> ResourceView:
        """As `create`, with a job: `command`, or the text of a `script` with `command` as its arguments.

        It gets only the `env` and `workdir` that are given here, and nothing of the caller's.
        """
        work = job(
            command,
            script=script,
            env=env,
            workdir=workdir,
            output=output,
            error=error,
            each_host=each_host,
            retries=retries,
            signal=signal,
            signal_before=signal_before,
        )
        body = {**queued_resource(accelerator_type, **options), "job": work}
        return self.create_from(name, body, request_id=request_id)

    def create_from(self, name: str, body: Mapping[str, Any], *, request_id: str | None = None) -> ResourceView:
        """The same, from the JSON of a `queuedResource`."""
        return ResourceView.model_validate(self.submit(self.create_command(name, body, request_id)))

    def create_command(self, name: str, body: Mapping[str, Any], request_id: str | None = None) -> dict[str, Any]:
        """The record that `create_from` sends."""
        parent, _, id_ = self.full_name(name).rpartition("/queuedResources/")
        return {"create": {"parent": parent, "queuedResourceId": id_, "queuedResource": body, "requestId": request_id}}

    def dry_run(self, name: str, accelerator_type: str, **options: Unpack[Options]) -> ActivitiesView:
        """What `create` would come to, and when. It raises as `create` would, and queues nothing."""
        return self.submit_dry_run(self.create_command(name, queued_resource(accelerator_type, **options)))

    def submit_dry_run(self, command: Mapping[str, Any]) -> ActivitiesView:
        return ActivitiesView.model_validate_json(self._transport.post("./requests:dryRun", command))

    def why(self, name: str) -> ActivitiesView:
        """Why it waits and when it should start, or else what happened to it."""
        body = self._transport.get(f"{quote(self.full_name(name))}/activities", groupBy="diagnostic")
        return ActivitiesView.model_validate_json(body)

    def why_all(self) -> QueueActivitiesView:
        """The waiting requests that `list` would give, by reason."""
        return QueueActivitiesView.model_validate_json(self._transport.get(f"{self._listed_parent()}/activities"))

    def release(self, name: str, *, request_id: str | None = None, stopped_attempt: int | None = None) -> ResourceView:
        """Gives the chips back, or leaves the queue. The record stays.

        `stopped_attempt` ends only that attempt, and says that its work has stopped. It needs format 2.
        """
        fields = {} if stopped_attempt is None else {"stoppedAttempt": stopped_attempt}
        return self._act("release", name, request_id, **fields)

    def renew(self, name: str, *, request_id: str | None = None) -> ResourceView:
        return self._act("renew", name, request_id)

    def reset(self, name: str, *, request_id: str | None = None) -> ResourceView:
        return self._act("reset", name, request_id)

    def requeue(self, name: str, *, request_id: str | None = None) -> ResourceView:
        """Ends the attempt that is running, and queues the request again. It needs format 2."""
        return self._act("requeue", name, request_id)

    def delete(self, name: str, *, force: bool = False, request_id: str | None = None) -> ResourceView:
        return self._act("delete", name, request_id, force=force)

    def get(self, name: str) -> ResourceView:
        return ResourceView.model_validate_json(self._transport.get(quote(self.full_name(name))))

    def list(self, states: Iterable[State | str] = (), *, owner: str | None = None) -> Iterator[ResourceView]:
        """The requests of the client's project and location; of all, where it has none."""
        parent, wanted, token = self._listed_parent(), ",".join(states) or None, None
        while token != "":
            body = self._transport.get(f"{parent}/queuedResources", state=wanted, owner=owner, pageToken=token)
            page = ResourcePage.model_validate_json(body)
            # An older status passes over `owner`.
            yield from (each for each in page.queued_resources if owner in (None, each.owner))
            token = page.next_page_token

    def follow(self, name: str, *, timeout: float | None = None) -> Iterator[ResourceView]:
        """The request now, and after each change, until it is deleted. It waits out sliceq's outages."""
        seconds = float("inf") if timeout is None else timeout
        deadline = time.monotonic() + seconds
        try:
            current = within(max(seconds, _FIRST_LOOK_SECONDS), partial(self.get, name))
        except TimeoutError:
            raise TimedOut(f"sliceq at {self._transport.url} gave no answer about {name} in {seconds:g}s") from None
        yield current
        while (left := deadline - time.monotonic()) > 0:
            try:
                latest = within(left, partial(self._next_version, current, min(left, _POLL_SECONDS)))
            except TimeoutError:
                break
            if latest is None:
                return
            if latest is not current:
                yield (current := latest)
        raise TimedOut(f"{current.name} is still {current.state} after {timeout:g}s")

    def _next_version(self, current: ResourceView, seconds: float) -> ResourceView | None:
        """`current` itself if there is no news yet, and None once it is deleted."""
        try:
            body = self._transport.poll(quote(current.name), seconds, seq=current.seq)
        except Unavailable:
            time.sleep(_RECONNECT_SECONDS)
            return current
        except Refused as refused:
            if refused.code is Code.NOT_FOUND:
                return None
            raise
        latest = ResourceView.model_validate_json(body)
        if latest.seq <= current.seq:
            time.sleep(_RECONNECT_SECONDS * (latest.seq < current.seq))  # a replica that is behind
            return current
        return latest if latest.uid == current.uid else None

    def wait(
        self,
        name: str,
        state: State | str = State.ACTIVE,
        *,
        timeout: float | None = None,
        on_change: Callable[[ResourceView], None] | None = None,
    ) -> ResourceView:
        """Until it is ACTIVE now, or is or has been in any other state. Raises `Ended` or `TimedOut`."""
        state = State(state.upper())
        for resource in self.follow(name, timeout=timeout):
            if on_change:
                on_change(resource)
            if has_reached(resource, state):
                return resource
            if resource.state in FINISHED and state is not State.DELETING:
                detail = f": {resource.error.message}" if resource.error else ""
                raise Ended(
                    f"{resource.name} is {resource.state} ({with_cause(resource.reason, resource.cause)}){detail}"
                )
        if state is not State.DELETING:
            raise Ended(f"{resource.name} was deleted")
        return ResourceView(name=resource.name, uid=resource.uid, state=state)

    def watch(self, name: str | None = None, *, from_start: bool = False) -> Iterator[EventView]:
        """Events of one request, or as for `list`. After an outage it resumes where it was."""
        only = {"name": self.full_name(name)} if name else {"project": self.project, "location": self.location}
        cursor = None
        while True:
            try:
                for message in self._transport.stream(
                    "watch", after=cursor or ("start" if from_start else None), **only
                ):
                    cursor = message.id
                    if message.data:
                        yield EventView.model_validate_json(message.data)
            except Unavailable:
                if cursor is None:
                    raise
                time.sleep(_RECONNECT_SECONDS)

    def fleet(self) -> FleetView:
        return _fleet_view(json.loads(self._transport.get("fleet")))

    def apply_fleet(self, fleet: Path | str | Mapping[str, Any]) -> FleetView:
        """Applies a fleet file, or its content as `{"locations": ...}`."""
        if isinstance(fleet, Path | str):
            from sliceq.parsing.files import read_fleet_file  # YAML and the models are slow to load

            fleet = {"locations": fleets_json(read_fleet_file(Path(fleet)))}
        return _fleet_view(self.submit({"applyFleet": dict(fleet)}))

    def hosts(self) -> Sequence[HostView]:
        location = quote(self.location or names.ANY, safe="")
        return HostList.model_validate_json(self._transport.get(f"locations/{location}/hosts")).hosts

    def set_host(
        self,
        host: str,
        state: HostState | str,
        *,
        reason: str | None = None,
        location: str | None = None,
        cause: str | None = None,
        chips: Iterable[int] | None = None,
    ) -> HostView:
        """`reason` is for people, and `cause` an upper-case word for programs.

        With `chips`, only those are drained or resumed. `cause` and `chips` need format 2.
        """
        body: dict[str, Any] = {
            "location": location or self._one_location(),
            "host": host,
            "state": state,
            "reason": reason,
        }
        if cause is not None:  # an older status refuses the key, even with null
            body["cause"] = cause
        if chips is not None:
            body["chips"] = [*chips]
        return HostView.model_validate(self.submit({"setHost": body}))

    def _act(self, verb: str, name: str, request_id: str | None, **fields: Any) -> ResourceView:
        body = {"name": self.full_name(name), "requestId": request_id, **fields}
        return ResourceView.model_validate(self.submit({verb: body}))

    def _listed_parent(self) -> names.Parent:
        return names.Parent(*(quote(part or names.ANY, safe="") for part in (self.project, self.location)))

    def _one_project(self) -> str:
        if self.project:
            return self.project
        if self._default_project is None:
            self._default_project = self._only_project() or DEFAULT_PROJECT
        return self._default_project

    def _only_project(self) -> str | None:
        """The one in which the token may act, if it may in no other."""
        try:
            caller = CallerView.model_validate_json(self._transport.get("caller"))
        except Refused as refused:
            if refused.code is Code.NOT_FOUND:  # an older status
                return None
            raise
        has_one = len(caller.projects) == 1 and not caller.operator and caller.projects != [EVERY_OTHER_PROJECT]
        return caller.projects[0] if has_one else None

    def _one_location(self) -> str:
        if self.location:
            return self.location
        if self._only_location is None:
            locations = [*self.fleet().locations]
            if len(locations) != 1:
                raise SliceqError(
                    f"Name a location with --location or SLICEQ_LOCATION: {some(locations) or 'none yet'}."
                )
            self._only_location = locations[0]
        return self._only_location
