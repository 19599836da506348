"""Keeps a job in step with its request."""

import contextlib
import functools
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from sliceq import Client, Ended, Refused, ResourceView, SliceqError, State, TimedOut, Unavailable
from sliceq.model.errors import some
from sliceq.model.fleet import HostState
from sliceq.model.lifecycle import OVER, REQUEUE_REASONS, Reason
from sliceq.model.names import split_name
from sliceq_cli.jobs.describe import live_status, one_line
from sliceq_cli.jobs.run import timeouts
from sliceq_cli.jobs.run.job import Job, Part
from sliceq_cli.jobs.run.remote import RemotePart
from sliceq_cli.output import host_ranges, note

_POLL_SECONDS = 0.05
_SECONDS_OF_DOUBT, _SECONDS_FOR_WORD = 3, 1
_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG, signal.SIGWINCH)


class Interrupted(Exception):
    def __init__(self, number: signal.Signals) -> None:
        self.status = 128 + number


class Session:
    """Changes of the request and signals arrive on one queue, and only the main thread acts on them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox: queue.SimpleQueue[ResourceView | signal.Signals] = queue.SimpleQueue()
        self._interrupted = False
        self._granted: list[str] = []
        self._unconfirmed_attempt: int | None = None
        self._explained_attempt: int | None = None
        self._over = threading.Event()
        # Stopped, we would fall silent, and the keepers would kill the job.
        signal.signal(signal.SIGTSTP, lambda *_: os.write(2, b"sliceq: run cannot be suspended; Ctrl-C ends it\n"))
        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self._inbox.put(signal.Signals(number)))

    def exit_if_interrupted(self) -> None:
        """While the create has no answer. Should the request still be made, it ends for lack of a heartbeat."""
        while not self._inbox.empty():
            if isinstance(number := self._inbox.get(), signal.Signals) and number in _ENDING:
                sys.exit(128 + number)

    def attach(self, resource: ResourceView, heartbeat_timeout: float) -> None:
        self.resource = resource
        for work in (self._follow, lambda: self._renew(heartbeat_timeout / timeouts.RENEWALS_PER_TIMEOUT)):
            threading.Thread(target=self._in_background, args=(work,), daemon=True).start()

    def _in_background(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            if not self._over.is_set():  # afterwards the client is closed under it
                raise

    def _follow(self) -> None:
        first = self.resource
        while True:
            try:
                for resource in self._client.follow(first.name):
                    if resource.uid != first.uid:
                        break
                    self._inbox.put(resource)
            except Refused:
                pass
            except SliceqError:
                time.sleep(1)
                continue
            self._inbox.put(ResourceView(name=first.name, uid=first.uid, state=State.DELETING))
            return

    def _renew(self, interval: float) -> None:
        while not self._over.wait(interval):
            with contextlib.suppress(SliceqError):  # an outage of sliceq's does not count as silence
                self._client.renew(self.resource.name)

    def _next(self) -> signal.Signals | None:
        """Takes in the next change, or gives the next signal."""
        with contextlib.suppress(queue.Empty):
            message = self._inbox.get(timeout=_POLL_SECONDS)
            if isinstance(message, signal.Signals):
                self._interrupted |= message in _ENDING
                return message
            self._take_in(message)
        return None

    def _take_in(self, resource: ResourceView) -> None:
        if resource.uid != self.resource.uid:
            self.resource = ResourceView(name=resource.name, uid=self.resource.uid, state=State.DELETING)
        elif self.resource.state is not State.DELETING and (
            resource.seq > self.resource.seq or resource.state is State.DELETING
        ):
            self.resource = resource

    def _refresh(self) -> None:
        """What we know may be old, if we were stopped."""
        with contextlib.suppress(SliceqError):
            self._take_in(self._client.get(self.resource.name))

    def _has_new_chips(self, after_attempt: int) -> bool:
        if self.resource.state is State.ACTIVE:
            self._refresh()
        return self.resource.state is State.ACTIVE and self.resource.attempt > after_attempt

    def wait_for_chips(self, after_attempt: int, timeout: float | None) -> None:
        deadline, shown = float("inf") if timeout is None else time.monotonic() + timeout, None
        with live_status() as show:
            while not self._has_new_chips(after_attempt):
                if self.resource.state in OVER:
                    raise Ended(
                        one_line(self.resource) + (f": {self.resource.error.message}" if self.resource.error else "")
                    )
                if time.monotonic() > deadline:
                    raise TimedOut(f"{one_line(self.resource)} after {timeout:g}s")
                if shown != self.resource.seq:
                    shown = self.resource.seq
                    show(self.resource)
                if (number := self._next()) and number in _ENDING:
                    raise Interrupted(number)
        self._granted = self.resource.hosts

    def supervise(self, job: Job, start: Callable[[Job], None]) -> int:
        """Runs the job until it ends, or must end. Gives its first status that is not 0; never 0 if it was ended."""
        attempt = self.resource.attempt
        try:
            start(job)
            status = self._watch(job, attempt)
        finally:
            job.close()
            if unheard := [part.host for part in job.parts if part.may_still_run]:
                self._unconfirmed_attempt = attempt
                note(f"sliceq: no word from {host_ranges(unheard)} that the command has stopped")
        self._refresh()
        if job.is_with_agents and self._explained_attempt != attempt:
            self._await_word_of_its_limit(attempt)
            self._explain_early_end(attempt, status)
        return status or (128 + signal.SIGTERM if job.is_with_agents and self._has_lost(attempt) else 0)

    def _is_at_its_limit(self) -> bool:
        """A host counts the limit from the start there, which is a little before the request is ACTIVE."""
        ends_at = self.resource.ends_at
        return ends_at is not None and (ends_at - datetime.now(UTC)).total_seconds() < _SECONDS_OF_DOUBT

    def _await_word_of_its_limit(self, attempt: int) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_WORD
        while self._is_at_its_limit() and not self._has_lost(attempt) and time.monotonic() < deadline:
            self._next()

    def _explain_early_end(self, attempt: int, status: int) -> None:
        """An agent can end the command before the news reaches us, and holds it to its limit by its own clock."""
        if self._has_lost(attempt):
            note(f"sliceq: {self._ending()}")
        elif status in (128 + signal.SIGTERM, 128 + signal.SIGKILL) and self._is_at_its_limit():
            note(f"sliceq: {split_name(self.resource.name).id} has reached its run limit")

    def _watch(self, job: Job, attempt: int) -> int:
        status, kill_at, acted_on = 0, math.inf, None
        while True:
            statuses = [part.status() for part in job.parts]
            failed = next((part for part, each in zip(job.parts, statuses, strict=True) if each), None)
            is_first_failure = failed is not None and not status
            if failed and is_first_failure:
                status = failed.status() or 0
            if None not in statuses:
                if (
                    failed
                    and is_first_failure
                    and kill_at == math.inf
                    and (not failed.has_started or failed.may_still_run)
                ):
                    note(f"sliceq: {_failure(failed)}")
                return status or (0 if kill_at == math.inf else 128 + signal.SIGTERM)
            if time.monotonic() > kill_at + timeouts.SECONDS_TO_DIE:
                return status or 128 + signal.SIGKILL
            if self._has_lost(attempt) and acted_on is not self.resource:
                acted_on, grace = self.resource, timeouts.grace(self.resource, attempt, datetime.now(UTC))
                kill_at = _stop(job, grace, kill_at, self._ending, is_told=job.is_with_agents)
                self._explained_attempt = attempt
            elif failed and is_first_failure:
                kill_at = _stop(job, timeouts.GRACE_SECONDS, kill_at, functools.partial(_failure, failed))
            if number := self._next():
                job.send(number)
                if number in _ENDING:
                    job.start_no_more()

    def _has_lost(self, attempt: int) -> bool:
        return self.resource.state is not State.ACTIVE or self.resource.attempt != attempt

    def _ending(self) -> str:
        resource, down = self.resource, []
        if resource.reason is not Reason.HOST_LOST:
            return one_line(resource)
        name = split_name(resource.name)
        with contextlib.suppress(SliceqError):
            hosts = (each for each in self._client.hosts() if each.location == name.location)
            down = [each for each in hosts if each.state is HostState.DOWN and each.host in self._granted]
        losses = [f"{each.host} is DOWN" + (f" ({each.reason})" if each.reason else "") for each in down]
        return f"{name.id} has lost a host: {some(losses) or host_ranges(self._granted)}"

    def was_displaced(self, attempt: int) -> bool:
        """Whether the attempt ended for a reason that `requeue` covers, and not by the user's wish."""
        ends = [step.reason for step in self.resource.history if step.state is State.SUSPENDING]
        return not self._interrupted and self._has_lost(attempt) and bool(ends) and ends[-1] in REQUEUE_REASONS

    def hand_over(self) -> None:
        """Says that nothing of ours is left on chips that wait for that. If this is lost, their deadline frees them."""
        resource = self.resource
        if resource.deadline and resource.attempt != self._unconfirmed_attempt:
            with contextlib.suppress(Unavailable, Refused):
                self._client.release(resource.name, stopped_attempt=resource.attempt)

    def give_back(self) -> None:
        """A further Ctrl-C need not wait for this: the heartbeat would end the request too."""
        self._over.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.resource.state in OVER:
            return
        try:
            self.resource = self._client.release(self.resource.name)
        except (Unavailable, Refused) as error:
            note(f"sliceq: could not release {self.resource.name}, so its heartbeat will end it: {error}")
        else:
            self.hand_over()


def _failure(part: Part | RemotePart) -> str:
    if not part.has_started:
        return f"the command did not start on {part.host} (status {part.status()})"
    if part.may_still_run:
        return f"lost touch with {part.host}"
    return f"the command exited with {part.status()} on {part.host}"


def _stop(job: Job, grace: float, kill_at: float, cause: Callable[[], str], is_told: bool = False) -> float:
    """Gives the time of the kill, which a later call can only bring forward."""
    sooner = min(kill_at, time.monotonic() + grace)
    if kill_at == math.inf and not is_told:
        job.send(signal.SIGTERM)
    job.kill_in(grace)
    if kill_at == math.inf:
        note(f"sliceq: {cause()}; sending SIGTERM, and SIGKILL in {grace:.0f}s")
    return sooner
