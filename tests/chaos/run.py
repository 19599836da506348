"""One run: faults from a seed under a workload, then healing, then the verdict."""

import contextlib
import json
import sys
import time
from typing import NamedTuple

import httpx

from sliceq import Client, SliceqError
from tests.chaos import figures
from tests.chaos.checker import violations
from tests.chaos.exposed_site import ExposedSite
from tests.chaos.faults import tombstone_seconds
from tests.chaos.history import History, read_calls, read_events, read_notes, read_replica
from tests.chaos.injection import Injection
from tests.chaos.workload import LOCATIONS, Workload
from tests.support.builders import create, verb


class Outcome(NamedTuple):
    violations: list[str]
    figures: dict[str, object]
    history: History


def run(folder, seed, lanes, count, release=None, mutation=None, log=print):
    """With a `release`, it begins on that and is upgraded on the way."""
    with ExposedSite(folder, mutation) as site:
        site.start(tombstone_seconds(lanes), release.python if release else sys.executable)
        workload = begin_workload(site, seed)
        injection, began, stalls = Injection(site, workload, seed, count, log), time.monotonic(), []
        try:
            injection.run(lanes, is_upgrade=release is not None)
        except TimeoutError as error:
            stalls.append(f"no progress: {error}")
        minutes = [(time.monotonic() - (since or time.monotonic())) / 60 for since in (began, injection.agents_began)]
        found, of_work, history = heal_and_judge(site, workload, seconds=90 if mutation else 180)
    (folder / "events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in history.events))
    all_figures = {**figures.of_faults(injection), "minutes of faults": round(minutes[0], 1), **of_work}
    return Outcome([*stalls, *found, *figures.idleness(of_work, *minutes)], all_figures, history)


def begin_workload(site, seed):
    workload = Workload(site, seed)
    workload.begin()
    with Client(site.urls["status1"]) as client:
        site.until(lambda: workload.renew() or len(client.fleet().locations) == len(LOCATIONS), "no fleet was applied")
    workload.start_long_runs()
    return workload


def heal_and_judge(site, workload, seconds=180):
    stalls = []
    try:
        _heal(site, workload, Client(site.urls["status1"]), seconds)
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

    def resume_hosts():
        for host in client.hosts():
            if host.state == "DOWN":
                workload.set_host(host.location, host.host, "UP")
        return True

    def only_long_runs_are_left():
        unfinished = read_replica(
            site.urls["status2"], state="ACCEPTED,WAITING_FOR_RESOURCES,PROVISIONING,ACTIVE,SUSPENDING"
        )
        return resume_hosts() and all(each["name"].endswith("/long") for each in unfinished)

    def probes_have_run():
        ended = read_replica(site.urls["status2"], state="SUSPENDED")
        seen.update(each["name"] for each in ended if each["name"].endswith("/probe"))
        return len(seen) == len(LOCATIONS)

    require(site.brokers_are_in_sync, "the brokers were not in sync")
    require(site.workers_are_ready, "the services were not ready")
    require(workload.is_flushed, "Kafka did not take every command")
    require(only_long_runs_are_left, "the work did not end")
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
    require(only_long_runs_are_left, "the work did not end")


def _gather(site, workload, is_at_rest):
    """While the system still moves, replicas may differ from events that were read a moment before."""
    events, replicas = read_events(site.kafka), {}
    for name in ("status1", "status2") if is_at_rest else ():
        try:
            replicas[name] = read_replica(site.urls[name])
        except httpx.HTTPError:
            replicas[name] = []
    calls, notes = read_calls(site.folder / "calls"), read_notes(workload.journal)
    return History(workload.sent, workload.acknowledged, events, calls, replicas, notes, workload.ended)
