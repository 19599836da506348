"""The user's command, here or on each host, each time under a keeper or an agent that ends it if we are gone."""

import contextlib
import json
import math
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from sliceq import SliceqError
from sliceq.runtime import keeper
from sliceq.runtime.environment import inheritable_environment
from sliceq.runtime.reaper import signal_group
from sliceq_cli.jobs.environment import exported
from sliceq_cli.jobs.run import relay
from sliceq_cli.jobs.run.remote import RemotePart

_BEATS_PER_SILENCE = 20
_LAST_WORDS_SECONDS = 2

_KEEP_ALIVES = 4


def _spawn(arguments: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(arguments, env=inheritable_environment(), start_new_session=True, **options)
    except OSError as error:
        raise SliceqError(f"Cannot run {arguments[0]}: {error.strerror}.") from None


def _start_order(command: Sequence[str], environment: dict[str, str], folder: str = "") -> dict[str, Any]:
    return {
        "command": [keeper.to_wire(word) for word in command],
        "environment": {keeper.to_wire(name): keeper.to_wire(value) for name, value in environment.items()},
        "folder": keeper.to_wire(folder),
    }


class Part:
    """The job on one host. Threads of its own talk to the keeper, so a dead connection holds up nothing else."""

    def __init__(self, host: str, process: subprocess.Popen[bytes], mark: bytes = b"") -> None:
        self.host = host
        self._process, self._mark = process, mark
        self._orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._ready = threading.Event()
        self._has_said_all_gone = False

    def connect(self, orders: IO[bytes], reports: IO[bytes], silence: float, source: bytes = b"") -> None:
        relay.in_thread(self._give_orders, orders, source, silence / _BEATS_PER_SILENCE)
        self._listener = relay.in_thread(self._listen, reports)
        self._output = self._process.stdout and relay.in_thread(relay.pass_on_output, self._process.stdout, self._mark)

    def _give_orders(self, pipe: IO[bytes], source: bytes, interval: float) -> None:
        with contextlib.suppress(BrokenPipeError), pipe:
            pipe.write(source)
            pipe.flush()
            while self._process.returncode is None:
                if not self._ready.wait(interval):
                    continue
                try:
                    order = self._orders.get(timeout=interval)
                except queue.Empty:
                    order = {}  # only a sign of life
                pipe.write(json.dumps(order).encode() + b"\n")
                pipe.flush()

    def _listen(self, reports: IO[bytes]) -> None:
        """Over ssh, reports come among the command's standard error."""
        for line in relay.lines(relay.chunks(reports)):
            if line.endswith(keeper.READY):
                self._ready.set()
            elif line.endswith(keeper.ALL_GONE):
                self._has_said_all_gone = True
            if text := line.removesuffix(keeper.READY).removesuffix(keeper.ALL_GONE):
                with contextlib.suppress(OSError):
                    relay.write(2, self._mark + text + (b"" if text == line else b"\n"))

    def order(self, order: dict[str, Any]) -> None:
        self._orders.put(order)

    def send(self, number: signal.Signals) -> None:
        self.order({"signal": number.name})

    def kill_in(self, seconds: float) -> None:
        self.order({"killIn": seconds})

    @property
    def has_started(self) -> bool:
        return self._ready.is_set()

    @property
    def may_still_run(self) -> bool:
        return self.has_started and not self._has_said_all_gone

    def status(self) -> int | None:
        """As a shell would give it; None while it runs."""
        if self._process.returncode is None and self._process.poll() is not None:
            self._listener.join(_LAST_WORDS_SECONDS)
        code = self._process.returncode
        return 128 - code if code and code < 0 else code

    def hang_up(self) -> None:
        """A keeper that gets this, or whose ssh does, kills all that it keeps."""
        if self._process.returncode is None:
            signal_group(self._process.pid, signal.SIGTERM)

    def close(self) -> None:
        self.hang_up()
        if self.status() is not None and self._output:
            self._output.join()


class Job:
    def __init__(self, silence: float) -> None:
        self._silence = silence
        self.parts: list[Part | RemotePart] = []

    @property
    def is_with_agents(self) -> bool:
        """They send it SIGTERM themselves when its request ends, perhaps before we hear of that."""
        return any(isinstance(part, RemotePart) for part in self.parts)

    def start_here(self, command: Sequence[str], variables: dict[str, str]) -> None:
        (its_orders, orders), (reports, its_reports) = os.pipe(), os.pipe()
        its_own = its_orders, its_reports
        arguments = [sys.executable, "-I", "-S", keeper.__file__, *map(str, (self._silence, *its_own))]
        part = Part("this host", _spawn(arguments, pass_fds=its_own))
        for descriptor in its_own:
            os.close(descriptor)
        part.order(_start_order(command, inheritable_environment() | variables))
        part.connect(os.fdopen(orders, "wb"), os.fdopen(reports, "rb"), self._silence)
        self.parts.append(part)

    def start_on(self, host: str, through: Sequence[str], command: Sequence[str], variables: dict[str, str]) -> None:
        """The command and its environment go by standard input, where `ps` does not show them."""
        source, pipe = Path(keeper.__file__).read_bytes(), subprocess.PIPE
        arguments = _keeper_over_ssh(through, host, len(source), self._silence)
        is_alone = variables["NNODES"] == "1"
        process = _spawn(arguments, stdin=pipe, stdout=None if is_alone else pipe, stderr=pipe)
        assert process.stdin
        assert process.stderr
        part = Part(host, process, b"" if is_alone else f"{variables['NODE_RANK']}: ".encode())
        part.order(_start_order(["/usr/bin/env", *command], exported(os.environ) | variables, str(Path.cwd())))
        part.connect(process.stdin, process.stderr, self._silence, source)
        self.parts.append(part)

    def send(self, number: signal.Signals) -> None:
        for part in self.parts:
            if part.has_started:
                part.send(number)

    def kill_in(self, seconds: float) -> None:
        """The keepers or agents see to it, whatever becomes of us."""
        self.start_no_more()
        for part in self.parts:
            part.kill_in(seconds)

    def start_no_more(self) -> None:
        for part in self.parts:
            if not part.has_started:
                part.hang_up()

    def close(self) -> None:
        for part in self.parts:
            part.close()


def _keeper_over_ssh(ssh: Sequence[str], host: str, source_bytes: int, silence: float) -> list[str]:
    """Starts a keeper on the host, whose source comes first on standard input.

    Any login shell reads this alike: it is one line, with no quote within quotes and no `!`.
    """
    read_source = f"import sys; exec(sys.stdin.buffer.read({source_bytes}))"
    remote = shlex.join(["exec", "python3", "-I", "-S", "-c", read_source, f"{silence:g}", "0", "2"])
    return [*ssh, *(_keep_alives(silence) if Path(ssh[0]).name == "ssh" else ()), host, remote]


def _keep_alives(silence: float) -> list[str]:
    """ssh takes the first value that it is given, so the user's own stand."""
    interval = math.ceil(silence / _KEEP_ALIVES)
    return ["-o", f"ServerAliveInterval={interval}", "-o", f"ServerAliveCountMax={_KEEP_ALIVES}"]
