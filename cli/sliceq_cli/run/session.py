"""Keeps a job in step with its request."""

import contextlib
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from datetime import datetime

from sliceq import Client, Ended, Refused, ResourceView, SliceqError, State, TimedOut, Unavailable
from sliceq.model.lifecycle import OVER, REQUEUE_REASONS
from sliceq_cli.describe import live_status, one_line
from sliceq_cli.output import note
from sliceq_cli.run.job import Job

_GRACE_SECONDS = 10
"""Between SIGTERM and SIGKILL, where there is no notice to go by."""
_POLL_SECONDS = 0.05
_RENEWALS_PER_TIMEOUT = 4
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(Exception):
    def __init__(self, number: signal.Signals) -> None:
        self.status = 128 + number


class Session:
    """Changes of the request and signals arrive on one queue, and only the main thread acts on them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox: queue.SimpleQueue[ResourceView | signal.Signals] = queue.SimpleQueue()
        self._interrupted = False
        self._over = threading.Event()
        # Stopped, we would not renew, and the job would run on in its own session on chips that it has lost.
        signal.signal(signal.SIGTSTP, lambda *_: os.write(2, b"sliceq: run cannot be suspended; Ctrl-C ends it\n"))
        for number in _PASSED_ON:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self._inbox.put(signal.Signals(number)))

    def attach(self, resource: ResourceView, heartbeat_timeout: float) -> None:
        self.resource = resource
        for work in (self._follow, lambda: self._renew(heartbeat_timeout / _RENEWALS_PER_TIMEOUT)):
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
                self._interrupted = True
                return message
            self.resource = message
        return None

    def wait_for_chips(self, after_attempt: int, timeout: float | None) -> None:
        deadline, shown = float("inf") if timeout is None else time.monotonic() + timeout, None
        with live_status() as show:
            while not (self.resource.state is State.ACTIVE and self.resource.attempt > after_attempt):
                if self.resource.state in OVER:
                    raise Ended(
                        one_line(self.resource) + (f": {self.resource.error.message}" if self.resource.error else "")
                    )
                if time.monotonic() > deadline:
                    raise TimedOut(f"{one_line(self.resource)} after {timeout:g}s")
                if shown != self.resource.seq:
                    shown = self.resource.seq
                    show(self.resource)
                if number := self._next():
                    raise Interrupted(number)

    def supervise(self, start: Callable[[Job], None]) -> int:
        """Runs the job until it ends, or must end. Gives its first status that is not 0."""
        job, attempt = Job(), self.resource.attempt
        status, kill_at = 0, None
        try:
            start(job)
            while True:
                statuses = job.statuses()
                status = status or next(filter(None, statuses), 0)
                if None not in statuses:
                    return status
                if kill_at is not None and time.monotonic() >= kill_at:
                    return status or 128 + signal.SIGKILL
                if number := self._next():
                    job.send(number)
                if kill_at is None and (status or self._has_lost(attempt)):
                    grace = self._grace()
                    cause = one_line(self.resource) if self._has_lost(attempt) else f"a host exited with {status}"
                    note(f"sliceq: {cause}; sending SIGTERM, and SIGKILL in {grace:.0f}s")
                    job.send(signal.SIGTERM)
                    kill_at = time.monotonic() + grace
        finally:
            job.kill()

    def _has_lost(self, attempt: int) -> bool:
        return self.resource.state is not State.ACTIVE or self.resource.attempt != attempt

    def _grace(self) -> float:
        deadline = self.resource.deadline
        return max(0, (deadline - datetime.now().astimezone()).total_seconds()) if deadline else _GRACE_SECONDS

    def was_displaced(self, attempt: int) -> bool:
        """Whether the attempt ended for a reason that `requeue` covers, and not by the user's wish."""
        ends = [step.reason for step in self.resource.history if step.state is State.SUSPENDING]
        return not self._interrupted and self._has_lost(attempt) and bool(ends) and ends[-1] in REQUEUE_REASONS

    def give_back(self) -> None:
        """A further Ctrl-C need not wait for this: the heartbeat would end the request too."""
        self._over.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.resource.state in OVER:
            return
        try:
            self._client.release(self.resource.name)
        except (Unavailable, Refused) as error:
            note(f"sliceq: could not release {self.resource.name}, so its heartbeat will end it: {error}")
