"""One run: faults from a seed under a workload, then healing, then the verdict."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

import httpx

from sliceq import Client, SliceqError
from tests.chaos.checker import violations
from tests.chaos.faults import tombstone_seconds
from tests.chaos.history import History, read_calls, read_events, read_replica
from tests.chaos.site import Site
from tests.chaos.workload import LOCATIONS, Workload
from tests.support.builders import create, verb


class Outcome(NamedTuple):
    violations: list[str]
    figures: dict[str, object]
    history: History


def run(folder, seed, faults, mutation=None, log=print):
    with Site(folder, mutation) as site:
        site.start(tombstone_seconds(faults))
        workload = begin_workload(site, seed)
        _inject(site, workload, faults, log)
        return heal_and_judge(site, workload, faults, seconds=45 if mutation else 180)


def begin_workload(site, seed):
    workload = Workload(site, seed)
    workload.begin()
    with Client(site.urls["status1"]) as client:
        site.until(lambda: workload.renew() or len(client.fleet().locations) == len(LOCATIONS), "no fleet was applied")
    workload.start_long_runs()
    return workload


def heal_and_judge(site, workload, faults=(), seconds=180):
    stalls = []
    try:
        _heal(site, workload, Client(site.urls["status1"]), seconds)
    except TimeoutError as error:
        stalls.append(f"no progress: {error}")
    history = _gather(site, workload)
    moves = Counter((e["data"].get("to"), e["data"].get("reason")) for e in history.events)
    figures = {
        "faults": dict(Counter(fault.label for fault in faults).most_common()),
        "commands acknowledged": len(history.acknowledged),
        "events": len(history.events),
        "grants": moves["ACTIVE", None],
        "preemptions": moves["SUSPENDING", "PREEMPTED"],
        "driver calls": sum(call.moment == "begin" for call in history.calls),
        "exits on an error": dict(site.exits),
    }
    return Outcome(violations(history) + stalls, figures, history)


def _inject(site, workload, faults, log):
    began, coming, open_ = time.monotonic(), list(faults), []
    while coming or open_:
        now = time.monotonic() - began
        for fault in [fault for fault in open_ if fault.start + fault.seconds <= now]:
            open_.remove(fault)
            fault.end(site)
        site.supervise()
        if coming and coming[0].start <= now:
            open_.append(fault := coming.pop(0))
            log(f"{time.strftime('%X')} {fault.kind} {' '.join(fault.targets)} for {fault.seconds:.0f}s")
            fault.begin(site, workload)
        workload.renew()
        workload.step()
        time.sleep(0.02)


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
                workload.publish({"setHost": {"location": host.location, "host": host.host, "state": "UP"}}, "admin")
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


def _gather(site, workload):
    events, replicas = read_events(site.kafka), {}
    for name in ("status1", "status2"):
        try:
            replicas[name] = read_replica(site.urls[name])
        except httpx.HTTPError:
            replicas[name] = []
    return History(workload.sent, workload.acknowledged, events, read_calls(site.folder / "calls"), replicas)
