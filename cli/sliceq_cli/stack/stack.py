"""Starts the broker, the three services and any agents, keeps them running, and stops them in order."""

import asyncio
import contextlib
import json
import os
import re
import secrets
import signal
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import httpx
from filelock import FileLock, Timeout

from sliceq import Client, SliceqError, Unavailable
from sliceq.agents.job_key import make_job_key, read_job_key
from sliceq.client.fleet_views import fleets_json
from sliceq.client.local import LocalSystem, announced
from sliceq.kafka.cluster import Cluster, NewTopics
from sliceq.kafka.security import Security
from sliceq.kafka.topics import prepare_topics
from sliceq.model.fleet import Fleet
from sliceq.parsing.tokens import hash_token
from sliceq.repair.restore import Restore
from sliceq.runtime.environment import inheritable_environment
from sliceq.runtime.ports import LOOPBACK, free_ports, listen
from sliceq_cli.exposure import Exposure
from sliceq_cli.fleet_changes import fleet_changes
from sliceq_cli.kafka_options import service_environment
from sliceq_cli.output import note, progress_bar
from sliceq_cli.stack.broker import asking_for, login, prepare_broker
from sliceq_cli.stack.children import Child, stop_together
from sliceq_cli.stack.disk import full_disk
from sliceq_cli.stack.readiness import serve_readiness

_WORKERS = ("admission", "provisioner")
_BROKER_START_SECONDS = 300
_AGENT_START_SECONDS = 30


class Agents(NamedTuple):
    """To be run on this machine."""

    location: str
    hosts: list[str]
    token_file: Path


@dataclass(frozen=True, kw_only=True)
class StackSettings:
    data: Path
    port: int
    kafka_port: int
    grpc_port: int | None = None
    kafka: str | None = None
    bind: str = LOOPBACK
    topic_prefix: str = Cluster.prefix
    partitions: int = Cluster.new_partitions
    new_topics: NewTopics = field(default_factory=NewTopics)
    provisioner_flags: tuple[str, ...] = ()
    restore: Path | None = None
    exposure: Exposure = field(default_factory=Exposure)
    security: Security = field(default_factory=Security)
    job_key: Path | None = None
    """None is one in `data`."""
    notify_targets: Path | None = None
    """With one, the notifier runs too."""
    agents: Agents | None = None
    broker_password: str | None = field(default=None, repr=False)
    """With one, the embedded broker serves nobody who lacks it."""


class Stopped(Exception):
    """SIGINT, SIGTERM or SIGHUP came."""


class Stack:
    def __init__(self, settings: StackSettings) -> None:
        self._settings = settings
        self.kafka = settings.kafka or f"{LOOPBACK}:{settings.kafka_port}"
        self.cluster = Cluster(
            self.kafka,
            settings.topic_prefix,
            settings.partitions,
            security=login(settings.broker_password) if settings.broker_password else settings.security,
            new_topics=settings.new_topics,
        )
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(settings.bind, settings.bind)
        self.url = str(httpx.URL(scheme="https" if settings.exposure.tls else "http", host=host, port=settings.port))
        self.logs = settings.data / "logs"
        self.worker_urls: dict[str, str] = {}
        self._brokers: list[Child] = []
        self._services: list[Child] = []
        self._announcement, self._cleanup = contextlib.ExitStack(), contextlib.ExitStack()
        # We call only our own children, on this machine, by an address that their certificate need not name.
        self._trust_all = httpx.create_ssl_context(verify=False)
        self._http = httpx.Client(trust_env=False, verify=self._trust_all)
        self._token = secrets.token_urlsafe(32)
        self._stop = threading.Event()
        self._job_key = settings.job_key or settings.data / "job.key"
        self._is_set_up = self._started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._announcement.close()
        # Agents and status go first: calls in flight need the workers' answers.
        stop_together([child for child in self._services if child.name not in _WORKERS])
        stop_together([child for child in self._services if child.name in _WORKERS])
        stop_together(self._brokers)
        self._cleanup.close()
        return kind is Stopped

    def start(self, fleets: dict[str, Fleet], local: LocalSystem | None = None) -> list[str]:
        """Returns once all is ready. Gives the ways in which `fleets` differs from a fleet applied earlier.

        `local` is announced for as long as the port is ours.
        """
        settings = self._settings
        self._lock_data_folder()
        if cause := full_disk(settings.data):
            raise SliceqError(f"Cannot start: {cause}.")
        make_job_key(self._job_key)
        read_job_key(self._job_key)
        with listen(settings.bind, settings.port, "--port"), contextlib.ExitStack() as other_ports:
            if settings.grpc_port:
                other_ports.enter_context(listen(settings.bind, settings.grpc_port, "--grpc-port"))
            if settings.kafka is None:
                other_ports.enter_context(listen(LOOPBACK, settings.kafka_port, "--kafka-port"))
            workers = [*_WORKERS, *["notifier"] * (settings.notify_targets is not None)]
            controller_port, *worker_ports = free_ports(1 + len(workers))
        if settings.kafka is None:
            self._start_broker(controller_port)
        asyncio.run(prepare_topics(self.cluster))
        if settings.restore:
            restore = Restore(self.cluster, settings.restore)
            with progress_bar("Restoring") as progress:
                restore.check_export(progress)
                restore.run(progress)
        self._start_services(dict(zip(workers, worker_ports, strict=True)))
        self.keep_running(
            until=lambda: self._workers_not_ready() is None and self._answers(f"{self.url}/sliceq/v1/fleet")
        )
        differences = self._seed(fleets)
        if settings.agents:
            self._start_agents(settings.agents)
        if local:
            self._announcement.enter_context(announced(local))
        self._is_set_up = True
        self.keep_running(until=lambda: self._answers(f"{self.url}/readyz"))
        self._started = True
        return differences

    def keep_running(self, until: Callable[[], bool] = lambda: False) -> None:
        """Raises `Stopped` on a signal."""
        while not until():
            for child in (*self._brokers, *self._services):
                if child.kill_if_frozen():
                    note(f"{child.name} is frozen: it no longer answers /healthz; killing it")
                status = child.keep_running()
                if status is not None and status > 0 and not self._started:
                    cause = full_disk(self._settings.data) or _last_words(child.log)
                    raise SliceqError(f"{child.name} could not start: {cause} (see {child.log})")
                if status is not None:
                    self._report_exit(child, status)
            if self._stop.wait(0.1):
                raise Stopped

    def _report_exit(self, child: Child, status: int) -> None:
        with contextlib.suppress(OSError):  # our own output may be on the disk that is full
            note(f"{child.name} exited with status {status} (see {child.log}); starting it again")
            if cause := full_disk(self._settings.data):
                note(f"  The likely cause: {cause}.")

    def grpc_address(self) -> str:
        """Status picks the port as it binds: one picked here could be taken while Kafka starts."""
        port = re.findall(rb'"grpcPort": (\d+)', (self.logs / "status.log").read_bytes())[-1]
        return httpx.URL(self.url).copy_with(scheme="grpc", port=int(port)).netloc.decode()

    def _lock_data_folder(self) -> None:
        data = self._settings.data
        make_data_folder(data)
        try:
            self._cleanup.enter_context(FileLock(data / "lock", timeout=0))
        except Timeout:
            raise SliceqError(f"The data folder {data} is in use by another sliceq; stop it, or use another.") from None
        except OSError as error:
            raise SliceqError(f"Cannot use the data folder {data}: {error.strerror}.") from None

    def _stop_on_signals(self) -> None:
        """From the first child on. Before that there is nothing to stop, and a download should end at once."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: self._stop.set())

    def _start_broker(self, controller_port: int) -> None:
        folder, port = self._settings.data / "kafka", self._settings.kafka_port
        password = self._settings.broker_password
        command = prepare_broker(folder, port, controller_port, asking_for(password) if password else {})
        if password:
            folder.chmod(0o700)
            self.logs.chmod(0o700)
        self._stop_on_signals()
        self._brokers.append(Child("kafka", command, self.logs / "kafka.log", folder))
        deadline = time.monotonic() + _BROKER_START_SECONDS
        self.keep_running(until=lambda: accepts_connections(port) or time.monotonic() > deadline)

    def _start_services(self, worker_ports: dict[str, int]) -> None:
        settings = self._settings
        self.worker_urls = {name: f"http://{LOOPBACK}:{port}" for name, port in worker_ports.items()}
        # A worker that comes back under its id need not wait for the group to miss it.
        worker = ["--bind", LOOPBACK, "--worker-id", f"up-{self._identity()}"]
        flags = {
            "admission": ["--port", str(worker_ports["admission"]), *worker, "--job-key", str(self._job_key)],
            "provisioner": ["--port", str(worker_ports["provisioner"]), *worker, *settings.provisioner_flags],
            "status": ["--port", str(settings.port), "--bind", settings.bind],
        }
        flags["status"] += ["--ready-with", serve_readiness(self._not_ready), *settings.exposure.flags()]
        flags["status"] += ["--operator-hash", hash_token(self._token), "--job-key", str(self._job_key)]
        flags["status"] += ["--grpc-port", str(settings.grpc_port)] if settings.grpc_port else []
        if settings.notify_targets:
            targets = ["--notify-targets", str(settings.notify_targets)]
            flags["status"] += targets
            flags["notifier"] = ["--port", str(worker_ports["notifier"]), "--bind", LOOPBACK, *targets]
            flags["notifier"] += ["--data", str(settings.data / "notifier")]
        common = ["--kafka", self.kafka, "--topic-prefix", settings.topic_prefix, "--connect-timeout", "60s"]
        environment = service_environment(self.cluster.security)
        self._write_targets()
        self._stop_on_signals()
        for name, own in flags.items():
            command = [sys.executable, "-P", "-m", "sliceq", "serve", name, *common, *own]
            answers = partial(self._answers, f"{self.worker_urls.get(name, self.url)}/healthz")
            log = self.logs / f"{name}.log"
            self._services.append(Child(name, command, log, environment=environment, answers=answers))

    def _start_agents(self, agents: Agents) -> None:
        """Returns once they have reported, so that the first job need not wait."""
        for host in agents.hosts:
            name = "agent" if len(agents.hosts) == 1 else f"agent-{host}"
            command = [sys.executable, "-P", "-m", "sliceq_agent", "--url", self.url, "--location", agents.location]
            command += ["--host", host, "--data", str(self._settings.data / name)]
            command += ["--token-file", str(agents.token_file), *["--allow-root"] * (os.geteuid() == 0)]
            self._services.append(Child(name, command, self.logs / f"{name}.log", None, inheritable_environment()))
        deadline = time.monotonic() + _AGENT_START_SECONDS
        self.keep_running(until=lambda: self._have_reported(agents) or time.monotonic() > deadline)
        if not self._have_reported(agents):
            note(f"Warning: the agent has not reported yet; see {self._services[-1].log}.")

    def _have_reported(self, agents: Agents) -> bool:
        with contextlib.suppress(Unavailable), self._client(agents.location) as client:
            return all(host.containment for host in client.hosts() if host.host in agents.hosts)
        return False

    def _client(self, location: str | None = None) -> Client:
        return Client(self.url, location=location, token=self._token, tls_ca=self._trust_all)

    def _write_targets(self) -> None:
        """For Prometheus's `file_sd_configs`, since the workers' ports change at each start."""
        groups = [
            {
                "targets": [httpx.URL(url).netloc.decode()],
                "labels": {"job": f"sliceq-{name}", "__scheme__": httpx.URL(url).scheme},
            }
            for name, url in {**self.worker_urls, "status": self.url}.items()
        ]
        (self._settings.data / "targets.json").write_text(json.dumps(groups))

    def _identity(self) -> str:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{socket.gethostname()}{self._settings.data.resolve()}").hex

    def _seed(self, fleets: dict[str, Fleet]) -> list[str]:
        differences: list[str] = []

        def seed() -> bool:
            with contextlib.suppress(Unavailable), self._client() as client:
                if applied := client.fleet().locations:
                    differences.extend(fleet_changes(applied, fleets))
                    differences.extend(f"{name}: not in the file" for name in applied.keys() - fleets.keys())
                else:
                    client.apply_fleet({"locations": fleets_json(fleets)})
                return True
            return False

        self.keep_running(until=seed)
        return differences

    def _answers(self, url: str) -> bool:
        try:
            return self._http.get(url, timeout=2, headers={"authorization": f"Bearer {self._token}"}).is_success
        except httpx.HTTPError:
            return False

    def _workers_not_ready(self) -> str | None:
        """Once all has started, the queue does not need the notifier."""
        needed = _WORKERS if self._started else self.worker_urls
        waiting = [name for name in needed if not self._answers(f"{self.worker_urls[name]}/readyz")]
        return f"waiting for {' and '.join(waiting)}" if waiting else None

    def _not_ready(self) -> str | None:
        return self._workers_not_ready() or (None if self._is_set_up else "waiting for the fleet")


def make_data_folder(data: Path) -> None:
    try:
        (data / "logs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SliceqError(f"Cannot use the data folder {data}: {error.strerror}.") from None


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _last_words(log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line[:1].strip()]
    last = lines[-1] if lines else "it gave no reason"
    with contextlib.suppress(ValueError, KeyError, TypeError):
        last = json.loads(last)["exception"].splitlines()[-1]
    return last.removeprefix("Error: ")[:300]
