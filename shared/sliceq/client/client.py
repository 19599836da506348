"""The Python client. The command line is built on it."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess
from typing import TYPE_CHECKING, Any, Unpack
from urllib.parse import quote

from sliceq.api.activities import ActivitiesView, QueueActivitiesView
from sliceq.api.fleets import fleets_json
from sliceq.api.queued_resources import (
    Loosening,
    Options,
    Span,
    changes,
    execution,
    job,
    queued_resource,
    release_fields,
)
from sliceq.api.shares import PoolSharesView, SharesView
from sliceq.api.views import (
    EventView,
    FleetTrialView,
    FleetView,
    HostList,
    HostView,
    NotifyTargetList,
    NotifyTargetView,
    ResourcePage,
    ResourceView,
)
from sliceq.client.connection import Connection
from sliceq.client.deadline import within
from sliceq.client.log_following import LogFollower
from sliceq.model import names
from sliceq.model.causes import with_cause
from sliceq.model.errors import Code, Ended, Refused, TimedOut, Unavailable
from sliceq.model.fleet import HostState
from sliceq.model.jobs import OutcomeStatus
from sliceq.model.lifecycle import FINISHED, OVER, State
from sliceq.model.status import Status

if TYPE_CHECKING:
    from sliceq.client.execution import Execution

_POLL_SECONDS = 20
_RECONNECT_SECONDS = 0.5
_FIRST_LOOK_SECONDS = 1
"""So that a wait with no time to spare still sees how things stand."""


def has_reached(resource: ResourceView, state: State) -> bool:
    if state is State.ACTIVE:  # a short job may be over before anyone looks
        return resource.state is state or has_succeeded(resource)
    return resource.state is state or state in (step.state for step in resource.history)


def has_succeeded(resource: ResourceView) -> bool:
    return (
        resource.state in OVER and resource.outcome is not None and resource.outcome.status == OutcomeStatus.SUCCEEDED
    )


def _apply_command(fleet: Path | str | Mapping[str, Any], force: bool) -> dict[str, Any]:
    if isinstance(fleet, Path | str):
        from sliceq.parsing.files import read_fleet_file  # YAML and the models are slow to load

        fleet = {"locations": fleets_json(read_fleet_file(Path(fleet)))}
    return {"applyFleet": {**fleet, "force": True} if force else dict(fleet)}


class Client(Connection):
    """Arguments left out come from SLICEQ_URL, SLICEQ_PROJECT, and likewise up to SLICEQ_TOKEN and SLICEQ_TLS_CA.

    While the caller's own `sliceq up --this-host` runs, they come from that, unless the URL is another's.
    A `name` is a full resource name, or an id within the client's project and location. Every write
    carries a request id, and is tried again for `retry_seconds` while sliceq is unavailable.
    """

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
        image: str | None = None,
        each_host: bool = False,
        retries: int = 0,
        signal: str | None = None,
        signal_before: Span | None = None,
        replace: bool = False,
        request_id: str | None = None,
        **options: Unpack[Options],
    ) -> ResourceView:
        """As `create`, with a job: `command`, or the text of a `script` with `command` as its arguments.

        It gets only the `env` and `workdir` that are given here, and nothing of the caller's.
        With `replace`, it takes the name of a request that has ended, whose record is deleted.
        """
        work = job(
            command,
            script=script,
            env=env,
            workdir=workdir,
            output=output,
            error=error,
            image=image,
            each_host=each_host,
            retries=retries,
            signal=signal,
            signal_before=signal_before,
        )
        body = {**queued_resource(accelerator_type, **options), "job": work}
        return ResourceView.model_validate(self.submit(self.create_command(name, body, request_id, replace)))

    def create_from(self, name: str, body: Mapping[str, Any], *, request_id: str | None = None) -> ResourceView:
        """The same, from the JSON of a `queuedResource`."""
        return ResourceView.model_validate(self.submit(self.create_command(name, body, request_id)))

    def dry_run(self, name: str, accelerator_type: str, **options: Unpack[Options]) -> ActivitiesView:
        """What `create` would come to, and when. It raises as `create` would, and queues nothing."""
        return self.submit_dry_run(self.create_command(name, queued_resource(accelerator_type, **options)))

    def submit_dry_run(self, command: Mapping[str, Any]) -> ActivitiesView:
        return ActivitiesView.model_validate(self.try_out(command))

    def notify_targets(self) -> Sequence[NotifyTargetView]:
        """Those that `notify_to` may name, in the client's project."""
        return NotifyTargetList.model_validate(self.read(f"projects/{self._one_project()}/notifyTargets")).targets

    def why(self, name: str) -> ActivitiesView:
        """Why it waits and when it should start, or else what happened to it."""
        body = self._transport.get(f"{quote(self.full_name(name))}/activities", groupBy="diagnostic")
        return ActivitiesView.model_validate_json(body)

    def why_all(self) -> QueueActivitiesView:
        """The waiting requests that `list` would give, by reason."""
        return QueueActivitiesView.model_validate_json(self._transport.get(f"{self._listed_parent()}/activities"))

    def release(
        self, name: str, *, request_id: str | None = None, stopped_attempt: int | None = None, succeeded: bool = False
    ) -> ResourceView:
        """Gives the chips back, or leaves the queue. The record stays.

        `stopped_attempt` ends only that attempt, and says that its work has stopped.
        `succeeded` says of a job that a restore has paused that it had succeeded already.
        """
        return self._act("release", name, request_id, **release_fields(stopped_attempt, succeeded))

    def renew(self, name: str, *, request_id: str | None = None) -> ResourceView:
        return self._act("renew", name, request_id)

    def reset(self, name: str, *, request_id: str | None = None) -> ResourceView:
        return self._act("reset", name, request_id)

    def requeue(self, name: str, *, request_id: str | None = None) -> ResourceView:
        """Ends the attempt that is running, and queues the request again."""
        return self._act("requeue", name, request_id)

    def update(
        self,
        name: str,
        *,
        priority: int | None = None,
        max_run: Span | None = None,
        extend: Span | None = None,
        paused: bool | None = None,
        force: bool = False,
        request_id: str | None = None,
        **loosening: Unpack[Loosening],
    ) -> ResourceView:
        """It keeps its place and its chips. `extend` adds to its run limit.

        With an operator's `force`, a longer limit may pass the pool's maximum, and break promises to others.
        While it waits, it may also ask for less: another `tier`, fewer `nodes`, a smaller type, and so on.
        """
        return self._act("update", name, request_id, **changes(priority, max_run, extend, paused, force, **loosening))

    def checkpoint(self, name: str, *, request_id: str | None = None) -> ResourceView:
        """Says that its work so far is saved."""
        return self._act("checkpoint", name, request_id)

    def delete(self, name: str, *, force: bool = False, request_id: str | None = None) -> ResourceView:
        return self._act("delete", name, request_id, force=force)

    def get(self, name: str) -> ResourceView:
        return ResourceView.model_validate_json(self._transport.get(quote(self.full_name(name))))

    def list(
        self,
        states: Iterable[State | str] = (),
        *,
        statuses: Iterable[Status | str] = (),
        owner: str | None = None,
        array: str | None = None,
        whole_arrays: bool = False,
        current: bool = False,
    ) -> Iterator[ResourceView]:
        """The requests of the client's project and location; of all, where it has none.

        With `array` they are its tasks. With `whole_arrays`, one entry stands for all the tasks of an array.
        With `current`, it first waits for the commands that are on their way, such as a large array's create.
        """
        array = array and self.full_name(array)
        parent, token = quote(array.rpartition("/queuedResources/")[0]) if array else self._listed_parent(), None
        only = {"state": ",".join(states) or None, "owner": owner, "array": array, "current": current or None}
        only["status"] = ",".join(statuses) or None
        while token != "":
            body = self._transport.get(
                f"{parent}/queuedResources", **only, arrays="whole" if whole_arrays else None, pageToken=token
            )
            page = ResourcePage.model_validate_json(body)
            yield from page.queued_resources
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
        """Until it is ACTIVE now or its job has succeeded; or is or has been in any other state.

        Raises `Ended` or `TimedOut`.
        """
        state = State(state.upper())
        for resource in self.follow(name, timeout=timeout):
            if on_change:
                on_change(resource)
            if has_reached(resource, state):
                return resource
            if resource.state in FINISHED and state is not State.DELETING:
                ending = resource.error.message if resource.error else resource.outcome and resource.outcome.status
                detail = f": {ending}" if ending else ""
                raise Ended(
                    f"{resource.name} is {resource.state} ({with_cause(resource.reason, resource.cause)}){detail}"
                )
        if state is not State.DELETING:
            raise Ended(f"{resource.name} was deleted")
        return ResourceView(name=resource.name, uid=resource.uid, state=state)

    def wait_for_end(
        self, name: str, *, timeout: float | None = None, on_change: Callable[[ResourceView], None] | None = None
    ) -> ResourceView:
        """Until it is over, retries and all. A job then has its `outcome`. Raises `Ended` if it is deleted first."""
        for resource in self.follow(name, timeout=timeout):
            if on_change:
                on_change(resource)
            if resource.state in OVER:
                return resource
        raise Ended(f"{resource.name} was deleted")

    def job(self, name: str) -> dict[str, Any]:
        """As it was sent, with `env` and `script`. Only its owner may read it."""
        return self.read(f"{self.full_name(name)}/job")

    def use(self, name: str) -> Sequence[dict[str, Any]]:
        """For each of its hosts, how busy its chips are now."""
        return [*self.read(f"{self.full_name(name)}/use")["hosts"]]

    def logs(
        self,
        name: str,
        *,
        follow: bool = False,
        rank: int = 0,
        attempt: int | None = None,
        tail: int | None = None,
        stderr: bool = False,
        on_change: Callable[[ResourceView], None] | None = None,
    ) -> Iterator[bytes]:
        """A job's output, in pieces. `stderr` reads the file of its `error`.

        `follow` waits for it to start, and goes on until it is over: through later attempts, unless one is named.
        It waits out restarts of sliceq, and loses and repeats nothing.
        """
        path = f"{quote(self.full_name(name))}/logs"
        which: dict[str, Any] = {"rank": rank, "stream": "stderr" if stderr else None}
        if not follow:
            yield from self._transport.chunks(path, attempt=attempt, tail=tail, **which)
            return
        events = partial(self._transport.stream, path, follow="true", **which)
        follower = LogFollower(events, partial(self.get, name), tail)
        yield from follower.follow(self.follow(name), attempt, on_change)

    def open_exec(
        self,
        name: str,
        command: Sequence[str] = (),
        *,
        rank: int = 0,
        env: Mapping[str, str] | None = None,
        workdir: Path | str | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> "Execution":
        """Starts `command`, or a shell, within an ACTIVE request. A `terminal` is its rows and columns."""
        return self.enter(name, rank, execution(command, env=env, workdir=workdir, terminal=terminal))

    def exec(
        self,
        name: str,
        command: Sequence[str],
        *,
        rank: int = 0,
        input: bytes = b"",
        env: Mapping[str, str] | None = None,
        workdir: Path | str | None = None,
    ) -> CompletedProcess[bytes]:
        """The same, to its end, with its output kept."""
        with self.open_exec(name, command, rank=rank, env=env, workdir=workdir) as running:
            return CompletedProcess(command, *running.communicate(input))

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
        return FleetView.model_validate(self.read("fleet"))

    def apply_fleet(self, fleet: Path | str | Mapping[str, Any], *, force: bool = False) -> FleetView:
        """Applies a fleet file, or its content as `{"locations": ...}`. It needs `force` to fail waiting requests."""
        return FleetView.model_validate(self.submit(_apply_command(fleet, force)))

    def try_fleet(self, fleet: Path | str | Mapping[str, Any], *, force: bool = False) -> FleetTrialView:
        """The work that this fleet would fail or end, and its refusal if it would get one. Nothing is applied."""
        return FleetTrialView.model_validate_json(self._transport.post("fleet:dryRun", _apply_command(fleet, force)))

    def ended_by_maintenance(self, fleet: Path | str | Mapping[str, Any]) -> Sequence[ResourceView]:
        """The running work that this fleet's maintenance windows would end. Nothing is applied."""
        return self.try_fleet(fleet).ended_by_maintenance

    def shares(self) -> Sequence[PoolSharesView]:
        """For each pool, the tree of groups, projects and owners: what each has had, and who goes next."""
        location = quote(self.location or names.ANY, safe="")
        return SharesView.model_validate_json(self._transport.get(f"locations/{location}/shares")).pools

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

        With `chips`, only those are drained or resumed.
        """
        body: dict[str, Any] = {
            "location": location or self.one_location(),
            "host": host,
            "state": state,
            "reason": reason,
            "cause": cause,
        }
        if chips is not None:
            body["chips"] = [*chips]
        return HostView.model_validate(self.submit({"setHost": body}))

    def _act(self, verb: str, name: str, request_id: str | None, **fields: Any) -> ResourceView:
        body = {"name": self.full_name(name), "requestId": request_id, **fields}
        return ResourceView.model_validate(self.submit({verb: body}))

    def _listed_parent(self) -> names.Parent:
        return names.Parent(*(quote(part or names.ANY, safe="") for part in (self.project, self.location)))
