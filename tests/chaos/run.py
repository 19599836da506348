"""One run: faults from a seed under a workload, then healing, then the verdict."""

import contextlib
import json
import sys
import time
from datetime import UTC, datetime
from typing import NamedTuple

import httpx

from sliceq import SliceqError
from tests.chaos import figures
from tests.chaos.checker import violations
from tests.chaos.exposed_site import ExposedSite
from tests.chaos.faults import tombstone_seconds
from tests.chaos.history import History, read_calls, read_events, read_notes, read_replica
from tests.chaos.injection import Injection
from tests.chaos.job_rules import no_job_is_lost
from tests.chaos.site import AGENTS
from tests.chaos.tokens import bearer
from tests.chaos.workload import LOCATIONS, Workload
from tests.support.builders import create, verb


class Outcome(NamedTuple):
    violations: list[str]
    figures: dict[str, object]
    history: History


def run(folder, seed, lanes, count, release=None, mutation=None, log=print):
    """With a `release`, it begins on that and is upgraded on the way."""
    with ExposedSite(folder, mutation) as site:
        python = release.python if release else sys.executable
        site.start(tombstone_seconds(lanes), python)
        site.start_from(python, AGENTS)
        workload = begin_workload(site, seed, is_release=release is not None)
        injection, began, stalls = Injection(site, workload, seed, count, log), time.monotonic(), []
        try:
            injection.run(lanes, is_upgrade=release is not None)
        except TimeoutError as error:
            stalls.append(f"no progress: {error}")
        minutes = (time.monotonic() - began) / 60
        found, of_work, history = heal_and_judge(site, workload, seconds=90 if mutation else 180)
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in history.events))
    if not any(lane.harms_hosts for lane in lanes):
        found += no_job_is_lost(history)
    all_figures = {**figures.of_faults(injection), "minutes of faults": round(minutes, 1), **of_work}
    return Outcome([*stalls, *found, *figures.idleness(all_figures, minutes)], all_figures, history)


def begin_workload(site, seed, is_release):
    workload = Workload(site, seed)
    if is_release:
        workload.note("release")
    workload.begin()
    with site.client() as client:
        site.until(lambda: workload.renew() or len(client.fleet().locations) == len(LOCATIONS), "no fleet was applied")
    workload.start_long_runs()
    workload.await_hosts()
    return workload


def heal_and_judge(site, workload, seconds=180):
    stalls = []
    try:
        _heal(site, workload, site.client(), seconds)
    except TimeoutError as error:
        stalls.append(f"no progress: {error}")
    history = _gather(site, workload, is_at_rest=not stalls)
    of_work = {**figures.of_work(history), "exits on an error": dict(site.exits)}
    return Outcome(stalls + violations(history), of_work, history)


def _heal(site, workload, client, seconds):
    def require(probe, failure):
        def while_renewing():
            workload.renew()
            with contextlib.suppress(SliceqError, httpx.HTTPError):
                return probe()

        site.until(while_renewing, failure, seconds)

    def only_long_runs_are_left():
        unfinished = _read(site, "status2", state="ACCEPTED,WAITING_FOR_RESOURCES,PROVISIONING,ACTIVE,SUSPENDING")
        _resume(workload, hosts := client.hosts(), unfinished)
        agents_are_up = all(host.state == "UP" for host in hosts if host.host in AGENTS)
        return agents_are_up and all(each["name"].endswith("/long") for each in unfinished)

    def probes_have_run():
        ended = _read(site, "status2", state="SUSPENDED")
        seen.update(each["name"] for each in ended if each["name"].endswith("/probe"))
        return len(seen) == len(LOCATIONS)

    require(site.brokers_are_in_sync, "the brokers were not in sync")
    require(site.workers_are_ready, "the services were not ready")
    require(workload.is_flushed, "Kafka did not take every command")
    require(only_long_runs_are_left, "the work did not end, or a host was not UP")
    seen = set()
    for at in LOCATIONS:
        workload.publish(create("probe", "gpu-16", at=at, max_run=0.1))
        workload.publish(verb("release", "long", at=at))
    require(probes_have_run, "a request for a whole pool did not run in every location")
    require(workload.is_flushed, "Kafka did not take every command")
    # Finished records would go on expiring while the history is read.
    workload.begin(retention_seconds=86_400)
    require(
        lambda: all(each["recordRetentionSeconds"] > 20 for each in client.fleet().locations.values()), "no new fleet"
    )
    require(only_long_runs_are_left, "the work did not end, or a host was not UP")


def _resume(workload, hosts, requests):
    """As an operator would. A host that was only short of room must come back by itself."""
    for host in hosts:
        if host.state == "DOWN":
            workload.set_host(host.location, host.host, "UP")
    for request in requests:
        if request.get("pauseCause") == "HOST_FAULT":
            workload.publish({"update": {"name": request["name"], "paused": False}})


def _read(site, replica, **filters):
    return read_replica(site.urls[replica], bearer(site.tokens.operator), **filters)


def _gather(site, workload, is_at_rest):
    """While the system still moves, replicas may differ from events that were read a moment before."""
    events, replicas = read_events(site.kafka), {}
    for name in ("status1", "status2") if is_at_rest else ():
        try:
            replicas[name] = _read(site, name)
        except httpx.HTTPError:
            replicas[name] = []
    calls, notes = read_calls(site.folder / "calls"), read_notes(workload.journal)
    return History(
        workload.sent, workload.acknowledged, events, calls, replicas, notes, workload.ended, datetime.now(UTC)
    )
