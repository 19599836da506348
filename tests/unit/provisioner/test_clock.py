"""A provisioner whose clock is wrong, and is then put right."""

import json

import pytest

from sliceq.log.history.audit import Audit
from sliceq.log.history.replay import Replay, replay_until
from sliceq.log.kafka.cluster import Topic
from sliceq.log.storage.formats import Admitted, Origin
from sliceq.model.agents import Agent, HostReport, WorkReport
from sliceq.model.commands import AgentReports
from sliceq.model.resource import attempt_limit
from sliceq.model.settings import Settings
from sliceq.model.times import to_rfc3339
from sliceq.parsing import records
from sliceq_provisioner.shard import Shard
from tests.support.agent_lab import AGENT_DRIVER, exited, job
from tests.support.auditor import Auditor
from tests.support.builders import create, location, name_of, pool, verb

START, HOUR, DAY = 1_800_000_000, 3600, 86400


class Site:
    """Two hosts with agents, and two with none. Times are seconds from START."""

    def __init__(self):
        self.shard, self.log, self.offset, self.now = Shard(0, Settings()), [], 0, START * 1000
        pools = {"gpu": pool(2, driver=AGENT_DRIVER), "lent": pool(racks={"r": {"hosts": "l[1-2]"}})}
        self.send({"applyFleet": {"locations": {"lab": location(pools)}}})
        self.location = self.shard.locations["lab"]
        self.tell(hosts=tuple(HostReport(host, Agent("a", "none")) for host in ("h1", "h2")))

    def at(self, seconds):
        self.now = (START + seconds) * 1000
        self.admit(None)

    def admit(self, command):
        self.shard.wake(self.now)
        if command:
            self.offset += 1
            self.shard.admit(Admitted(Origin("t", 0, self.offset, 0), command), self.now)
        self.log += [each.value for each in self.shard.take_output().records if each.topic is Topic.EVENTS]

    def send(self, document):
        self.admit(*records.to_commands(document, records.channel_of(document), self.now))

    def tell(self, **reports):
        self.admit(AgentReports(location="lab", interval=1000, **reports))

    def submit(self, id_, job_fields=None, **options):
        document = create(id_, request_id=id_, body=job(**job_fields or {}), **options)
        document["create"]["seal"] = {"time": to_rfc3339(self.now), "vouched": False, "mac": "00"}
        self.send(document)
        if self[id_].progress:
            self.work(id_)

    def work(self, id_, **report):
        progress = self[id_].progress
        self.tell(work=(WorkReport(name_of(id_), progress.order, progress.running[0], **report),))

    def __getitem__(self, id_):
        return self.location.resources[name_of(id_)]

    def read(self, feed):
        for record in self.log:
            feed(record, "here")


@pytest.fixture
def site():
    """Whatever a test does, the log is sound and folds to what the provisioner has."""
    yield (site := Site())
    Auditor(map(json.loads, site.log))
    site.read((replay := Replay(strict=True)).feed)
    assert dict(replay.locations["lab"].records()) == dict(site.location.records())


def test_a_job_outlives_a_date_past_its_limit_and_ends_when_its_keeper_says(site):
    site.submit("a", max_run=HOUR)
    site.at(2 * DAY)
    site.submit("b", max_run=HOUR)
    site.at(60)
    assert [(site[id_].state, attempt_limit(site[id_])) for id_ in "ab"] == [("ACTIVE", HOUR * 1000)] * 2
    assert [site[id_].ends_at // 1000 - START for id_ in "ab"] == [HOUR, HOUR + 60]
    site.work("a", time_over=True)
    assert (site["a"].state, site["a"].reason) == ("SUSPENDING", "RUN_TIME_OVER")


def test_work_with_no_job_that_is_gone_at_its_limit_has_not_vanished(site):
    site.send(create("a", max_run=HOUR))
    site.work("a")
    site.work("a", gone=True, time_over=True)
    assert (site["a"].state, site["a"].reason, site["a"].cause) == ("SUSPENDED", "RUN_TIME_OVER", None)


def test_a_victim_keeps_its_notice_and_its_requeue_although_the_date_is_past_its_limit(site):
    site.submit("spot", tier="spot", requeue=True, max_run=HOUR)
    site.submit("other")
    site.at(2 * DAY)
    site.submit("urgent")
    assert (site["spot"].deadline - site.now, site["spot"].order) == (30_000, None)
    site.work("spot", gone=True)
    assert site["spot"].state == "WAITING_FOR_RESOURCES"


def test_once_it_is_put_right_jobs_are_taken_and_timers_run_again(site):
    site.at(2 * DAY)
    site.submit("retried", {"retries": 1})
    site.work("retried", gone=True, outcome=exited(1))
    site.send(create("later", "lent-8", valid_after=100))
    site.at(60)
    corrections = [event for event in map(json.loads, site.log) if event["type"] == "sliceq.clock-set-back.v1"]
    assert [(each["time"], each["data"]["byMillis"]) for each in corrections] == [
        (to_rfc3339(site.now), (2 * DAY - 60) * 1000)
    ]
    site.submit("new")
    site.send(create("brief", "lent-8", max_run=10))
    assert [site[id_].state for id_ in ("new", "retried", "later")] == ["ACTIVE", "WAITING_FOR_RESOURCES", "ACCEPTED"]
    site.at(160)
    assert [site[id_].state for id_ in ("retried", "later", "brief")] == ["PROVISIONING", "ACTIVE", "SUSPENDED"]


def test_what_was_submitted_meanwhile_keeps_its_place_in_the_queue(site):
    site.send(create("full", "lent-16"))
    site.at(2 * DAY)
    site.send(create("first", "lent-16"))
    site.at(60)
    site.at(61)
    site.send(create("second", "lent-16"))
    site.send(verb("release", "full"))
    assert (site["first"].state, site["second"].state) == ("ACTIVE", "WAITING_FOR_RESOURCES")


@pytest.mark.parametrize("limit", [10, 7 * DAY])
def test_a_lease_that_began_meanwhile_ends_at_its_limit(site, limit):
    site.at(2 * DAY)
    site.send(create("a", "lent-8", max_run=limit))
    site.at(60)
    while site["a"].state == "ACTIVE":
        site.at(site.shard.next_wake() // 1000 - START)
    assert (site["a"].reason, site.now // 1000 - START) == ("RUN_TIME_OVER", 60 + limit)


def test_a_long_lease_loses_nothing_to_a_clock_that_was_behind_for_a_while(site):
    site.send(create("a", "lent-8", max_run=7 * DAY))
    site.at(-DAY)
    site.at(60)
    assert (site["a"].state, site["a"].ends_at // 1000 - START) == ("ACTIVE", 7 * DAY)


def test_a_boot_with_no_date_ends_nothing_and_deletes_nothing(site):
    site.submit("job", max_run=HOUR)
    site.send(create("lease", "lent-8", max_run=HOUR))
    site.send(create("over", "lent-8"))
    site.send(verb("release", "over"))
    site.at(10 - START)
    site.at(60)
    assert [site[id_].state for id_ in ("job", "lease", "over")] == ["ACTIVE", "ACTIVE", "SUSPENDED"]
    assert attempt_limit(site["job"]) == HOUR * 1000
    site.at(HOUR)
    assert site["lease"].reason == "RUN_TIME_OVER"


def test_clocks_that_differ_by_seconds_do_not_make_time_fall(site):
    site.at(-29)
    site.send(create("a", "lent-8"))
    assert {json.loads(record)["time"] for record in site.log} == {to_rfc3339(START * 1000)}


def test_the_past_and_the_audit_are_read_across_the_correction(site):
    site.at(2 * DAY)
    site.send(create("a", "lent-8"))
    site.at(60)
    site.at(160)
    site.send(verb("release", "a"))

    def state_at(seconds):
        found = replay_until(site.read, (START + seconds) * 1000).locations["lab"].resources.get(name_of("a"))
        return found and found.state

    assert [state_at(seconds) for seconds in (30, 100, 200)] == [None, "ACTIVE", "SUSPENDED"]
    site.read(Replay(Audit((tenures := []).append).observe).feed)
    assert [each.until - each.start for each in tenures] == [100_000]
