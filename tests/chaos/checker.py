"""Judges a history. It shares no code with the product."""

from collections import Counter
from datetime import datetime, timedelta

from tests.chaos.job_rules import JOB_RULES, job_events
from tests.support.auditor import Auditor

_CLOCK_SLACK = timedelta(seconds=30)
"""By so much a location's time may be ahead of its provisioner's clock."""


def violations(history):
    rules = (_one_answer_each, _sound_log, _drivers_act_on_commits, _stop_before_start, _replicas_agree, _work_survives)
    return [violation for rule in (*rules, _time_is_put_right, *JOB_RULES) for violation in rule(history)]


def _moves(history):
    return [event for event in history.events if event["type"] == "sliceq.state-changed.v1"]


def _one_answer_each(history):
    answers = Counter(event["data"]["requestId"] for event in history.events if "requestId" in event["data"])
    for request_id in sorted(history.sent | answers.keys()):
        allowed = (1,) if request_id in history.acknowledged else (0, 1) if request_id in history.sent else (0,)
        if answers[request_id] not in allowed:
            yield f"the command {request_id} has {answers[request_id]} answers"


def _sound_log(history):
    """No gap or repeat in `seq`, only legal transitions, all or nothing, and no chip with two holders."""
    auditor, broken = Auditor(), set()
    for event in history.events:
        if event["source"] not in broken:
            try:
                auditor.check(event)
            except (AssertionError, KeyError) as error:
                broken.add(event["source"])
                yield f"the event {event['id']} breaks the rule: {str(error) or 'it follows from the state before it'}"


def _time_is_put_right(history):
    """`_sound_log` lets time fall only at these events. They must come when they are needed, and only then."""
    times = {}
    for event in (event for event in history.events if "seq" in event["data"]):
        time = datetime.fromisoformat(event["time"])
        if event["type"] == "sliceq.clock-set-back.v1" and times[event["source"]] - time <= _CLOCK_SLACK:
            yield f"the event {event['id']} sets the clock back, which was not over {_CLOCK_SLACK.seconds}s ahead"
        times[event["source"]] = time
    for source, time in times.items():
        if history.read_at and time > history.read_at + _CLOCK_SLACK:
            yield f"the time of {source} is still ahead, at {time}"


def _drivers_act_on_commits(history):
    granted = {
        (event["data"]["uid"], event["data"]["attempt"], member["host"], chip)
        for event in _moves(history)
        for member in event["data"].get("placement", ())
        for chip in member["chips"]
    }
    for call in history.calls:
        if call.moment == "begin" and any((call.uid, call.attempt, call.host, c) not in granted for c in call.chips):
            yield f"a driver was told to {call.action} {call.host} for {call.uid}, which no committed event granted"


def _given_up(history):
    """The work on a host that was marked DOWN. Its stop may never succeed; an operator answers for resuming it."""
    holding, given_up = {}, set()
    for event in history.events:
        data = event["data"]
        if event["type"] == "sliceq.host-changed.v1" and data["state"] == "DOWN":
            given_up |= {(uid, data["host"]) for uid, hosts in holding.items() if data["host"] in hosts}
        elif "placement" in data:
            holding[data["uid"]] = {member["host"] for member in data["placement"]}
        elif data.get("to") in ("SUSPENDED", "FAILED", "WAITING_FOR_RESOURCES"):
            holding.pop(data["uid"], None)
    return given_up


def _stop_before_start(history):
    given_up = _given_up(history)
    running, superseded = {}, set()
    for call in history.calls:
        attempt = call.uid, call.attempt
        for chip in ((call.host, chip) for chip in call.chips):
            holder, stopped = running.get(chip, (attempt, True))
            if call.moment == "begin" and (attempt, chip) in superseded:
                yield f"a driver was told to {call.action} {chip} for {attempt}, after it had gone to {holder}"
            elif (call.moment, call.action) == ("begin", "start"):
                if holder != attempt:
                    superseded.add((holder, chip))
                    if not stopped and (holder[0], call.host) not in given_up:
                        yield f"a driver started {chip} for {attempt} before it had stopped {holder}"
                running[chip] = attempt, False
            elif (call.moment, call.action, holder) == ("end", "stop", attempt):
                running[chip] = attempt, True


def _requests_of(event):
    """The name and the uid of each that it tells of."""
    name, uid, rest = event["subject"], event["data"]["uid"], event["data"].get("rest", {"count": 0})
    yield name, uid
    (array, _, index), (location, _, number) = name.rpartition("-"), uid.rpartition("/")
    for offset in range(1, rest["count"] + 1):
        yield f"{array}-{int(index) + offset * rest.get('step', 1)}", f"{location}/{int(number) + offset}"


def _fold(events):
    resources = {}
    for event in events:
        data = event["data"]
        if event["type"] == "sliceq.deleted.v1":
            for name, _ in _requests_of(event):
                resources.pop(name, None)
        elif event["type"] == "sliceq.state-changed.v1":
            kept = resources.get(event["subject"], (0, 0, []))[2] if data["to"] in ("ACTIVE", "SUSPENDING") else []
            resources |= {name: (uid, data["to"], data.get("placement", kept)) for name, uid in _requests_of(event)}
    return resources


def _replicas_agree(history):
    folded = _fold(history.events)
    for replica, resources in history.replicas.items():
        shown = {each["name"]: (each["uid"], each["state"], each["placement"]) for each in resources}
        for name in sorted(folded.keys() | shown.keys()):
            if folded.get(name) != shown.get(name):
                yield f"{replica} shows {name} as {shown.get(name)}, but the events give {folded.get(name)}"


def _work_survives(history):
    """The workload renews all that has a heartbeat, and takes no host down. Only a hung driver can lose one.

    A job can be lost in other ways too, so its own rules judge it.
    """
    hosts_of, down, jobs = {}, set(), {event["subject"] for _, event in job_events(history.events)}
    for event in (event for event in history.events if event.get("subject") not in jobs):
        data = event["data"]
        if event["type"] == "sliceq.host-changed.v1":
            (down.add if data["state"] == "DOWN" else down.discard)(data["host"])
        elif "placement" in data:
            hosts_of[data["uid"]] = {member["host"] for member in data["placement"]}
        elif data.get("reason") == "HEARTBEAT_LOST" or (
            (data.get("to"), data.get("reason")) == ("SUSPENDING", "HOST_LOST") and not hosts_of[data["uid"]] & down
        ):
            yield f"{event['subject']} was ended by our own outage ({data['reason']})"
