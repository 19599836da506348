"""The gauges that alerts rest on stay at zero in states that need nobody."""

import asyncio

import httpx
import pytest
from starlette.applications import Starlette

from sliceq.explain.reasons import overview
from sliceq.model.times import to_rfc3339
from sliceq.runtime.web import probe_routes
from sliceq_status.http.metrics import location_samples, reason_samples
from sliceq_status.http.share_metrics import share_samples
from tests.support.builders import location, pool
from tests.support.lab import COMMAND_DRIVER, Lab


def samples_of(lab):
    state = lab.location
    samples = location_samples(
        state.fleet, list(state.resources.values()), state.hosts, state.drained, state.agents, lab.simulator.now
    )
    return samples | reason_samples(overview(state, lab.simulator.now))


def gauge(lab, name, *labels):
    return samples_of(lab)[name][labels]


def idle_and_free(lab):
    return gauge(lab, "sliceq_idle_chips", "gpu"), gauge(lab, "sliceq_chips", "gpu", "free")


def test_chips_are_idle_when_a_request_that_fits_waits_behind_a_hold():
    lab = Lab()
    lab.ask("running")
    lab.ask("large", "gpu-32")
    assert idle_and_free(lab) == (0, 24)
    lab.ask("small", "gpu-4")
    assert idle_and_free(lab) == (24, 24)
    lab.do("release", "large")
    assert idle_and_free(lab) == (0, 20)


def test_chips_are_not_idle_for_a_request_that_waits_for_quota_or_behind_one_that_does():
    lab = Lab(location(projects={"vision": {"quota": {"gpu": 16}}}))
    lab.ask("running")
    lab.ask("large", "gpu-16")
    lab.ask("overtaker", "gpu-4")
    lab.do("release", "running")
    lab.ask("small", "gpu-4")
    assert lab.states("large", "small") == ["WAITING_FOR_RESOURCES"] * 2
    assert idle_and_free(lab) == (0, 28)


def test_chips_are_not_idle_for_a_request_that_is_not_yet_valid():
    lab = Lab()
    lab.ask("later", body={"queueingPolicy": {"validAfterDuration": "3600s"}})
    assert lab.states("later") == ["ACCEPTED"]
    assert idle_and_free(lab) == (0, 32)


def test_reserved_and_down_hosts_are_not_idle_for_those_who_may_not_use_them():
    lab = Lab(location(reservations={"launch": {"project": "speech", "hosts": "h[1-2]"}}))
    lab.set_host("h3", "DOWN")
    lab.ask("running")
    lab.ask("waiting")
    assert lab.states("waiting") == ["WAITING_FOR_RESOURCES"]
    assert idle_and_free(lab) == (0, 16)


def test_chips_of_the_wrong_shape_are_not_idle():
    lab = Lab(location({"gpu": pool(2)}))
    for id_, type_ in (("a", "gpu-5"), ("b", "gpu-5"), ("waiting", "gpu-4")):
        lab.ask(id_, type_)
    assert idle_and_free(lab) == (0, 6)


def test_a_start_is_overdue_only_past_the_drivers_timeout():
    lab = Lab(by_hand=True)
    lab.ask("a")
    lab.at(300)
    assert gauge(lab, "sliceq_overdue_seconds", "gpu", "PROVISIONING") == 0
    lab.at(345)
    assert gauge(lab, "sliceq_overdue_seconds", "gpu", "PROVISIONING") == 45


def test_a_preemptions_notice_does_not_count_as_overdue():
    lab = Lab(by_hand=True, hosts=1, noticeSeconds=3600)
    lab.ask("victim", tier="spot")
    lab.report("victim")
    lab.ask("urgent")
    lab.at(3900)
    assert gauge(lab, "sliceq_overdue_seconds", "gpu", "SUSPENDING") == 0
    lab.at(3910)
    assert gauge(lab, "sliceq_overdue_seconds", "gpu", "SUSPENDING") == 10


def test_a_scrape_does_not_wait_for_a_readiness_probe_that_hangs():
    async def scrapes():
        answers = asyncio.Queue()
        transport = httpx.ASGITransport(Starlette(routes=probe_routes(answers.get)))
        async with httpx.AsyncClient(transport=transport, base_url="http://service") as http:

            async def ready():
                return "\nsliceq_ready 1.0\n" in (await http.get("/metrics")).text

            answers.put_nowait(None)
            seen = [await ready(), await ready()]
            answers.put_nowait("Kafka does not answer")
            return [*seen, await ready()]

    assert asyncio.run(scrapes()) == [True, True, False]


def test_hosts_in_maintenance_give_no_alert_a_reason_to_fire():
    lab = Lab(by_hand=True, hosts=3)
    lab.ask("stuck")
    lab.set_host("h2", "DRAINING", cause="HEALTH_CHECK")
    lab.set_host("h3", "DRAINING", chips=[0], cause="XID")
    window = {"hosts": "h[1-3]", "from": to_rfc3339(10_000), "until": to_rfc3339(2000_000)}
    lab.apply(location({"gpu": pool(3, driver=COMMAND_DRIVER)}, maintenance={"firmware": window}))

    def alarming():
        found = samples_of(lab)
        return [
            found["sliceq_hosts"].get(("gpu", "DRAINING", "HEALTH_CHECK"), 0),
            found["sliceq_drained_chips"].get(("gpu", "XID"), 0),
            found["sliceq_overdue_seconds"]["gpu", "SUSPENDING"] > 0,
        ]

    lab.at(1999)
    assert alarming() == [0, 0, False]
    assert (gauge(lab, "sliceq_maintenance_hosts", "gpu"), gauge(lab, "sliceq_chips", "gpu", "free")) == (3, 0)
    lab.at(2000)
    assert alarming() == [1, 1, True]


def test_a_group_counts_all_below_it_and_borrowed_chips_count_as_spot():
    projects = {"vision": {"group": "science", "quota": {"gpu": 8}, "shareBetweenOwners": True}, "other": {}}
    lab = Lab(location(groups={"science": {"weight": 3}}, projects=projects))
    lab.ask("own", owner="ann")
    lab.ask("more", "gpu-4", borrow=True)
    lab.ask("kept-waiting", "gpu-32", project="other")
    lab.at(1800)
    state = lab.location
    found = share_samples(state.fleet, list(state.resources.values()), state.usage, lab.simulator.now)
    assert found["sliceq_borrowed_chips"] == {("vision", "gpu"): 4, ("other", "gpu"): 0}
    assert found["sliceq_share_chips"]["gpu", "spot", "group", "science"] == 4
    assert found["sliceq_share_recent_chip_seconds"]["gpu", "on-demand", "group", "science"] == 8 * 1800
    assert found["sliceq_share_weight"] == {("group", "science"): 3, ("project", "vision"): 1, ("project", "other"): 1}


def sized(hosts=2, **more):
    return location({"gpu": pool(hosts, coresPerHost=64, memoryPerHost="800G", partsPerChip=4)}, **more)


def by_state(lab, name):
    return [gauge(lab, name, "gpu", state) for state in ("held", "free", "unavailable")]


def test_parts_count_as_their_fraction_and_work_with_no_chips_holds_cores_and_memory():
    lab = Lab(sized())
    lab.ask("part", "gpu-0.25", hosts="h1")
    lab.ask("prepare", "gpu-0", cores=10, memory="75G", hosts="h1")
    lab.set_host("h2", "DOWN")
    assert by_state(lab, "sliceq_chips") == [0.25, 7.75, 8]
    assert by_state(lab, "sliceq_cores") == [12, 52, 64]
    assert by_state(lab, "sliceq_memory_bytes") == [gib * 2**30 for gib in (100, 700, 800)]
    assert gauge(lab, "sliceq_project_chips", "vision", "gpu", "on-demand") == 0.25
    lab.set_host("h1", "DRAINING", chips=list(lab["part"].placement[0].chips))
    assert by_state(lab, "sliceq_chips") == [0.25, 7, 8.75]


def test_cores_have_no_series_until_they_are_counted_and_then_running_work_has_its_share():
    lab = Lab(hosts=2)
    lab.ask("early", "gpu-2")
    assert (samples_of(lab)["sliceq_cores"], samples_of(lab)["sliceq_memory_bytes"]) == ({}, {})
    lab.apply(sized())
    assert by_state(lab, "sliceq_cores") == [16, 112, 0]


def test_each_of_the_fleets_queues_has_its_depth_and_its_longest_wait():
    lab = Lab(sized(1, queues={"main": {"default": True}, "debug": {}, "unused": {}}))
    lab.ask("running")
    lab.ask("later", queue="debug", valid_after=3600)
    for seconds, queue in ((10, "main"), (20, "debug"), (30, "main")):
        lab.at(seconds)
        lab.ask(f"at-{seconds}", queue=queue)
    lab.at(100)
    found = samples_of(lab)
    assert found["sliceq_queue_waiting_requests"] == {("main",): 2, ("debug",): 2, ("unused",): 0}
    assert found["sliceq_queue_oldest_seconds"] == {("main",): 90, ("debug",): 80, ("unused",): 0}


@pytest.mark.parametrize("greed", [{"cores": 64}, {"memory": "800G"}])
def test_chips_with_no_cores_or_memory_left_are_not_idle(greed):
    lab = Lab(sized())
    lab.ask("greedy", "gpu-1", **greed)
    lab.ask("large", "gpu-16")
    lab.ask("small", "gpu-1")
    assert lab.why("small").reason == "BEHIND"
    assert idle_and_free(lab) == (8, 15)


def test_chips_are_idle_only_on_hosts_that_have_the_memory_which_a_request_names():
    lab = Lab(sized())
    lab.ask("running", "gpu-4")
    lab.ask("large", "gpu-16")
    lab.ask("hungry", "gpu-1", memory="500G")
    assert idle_and_free(lab) == (8, 12)


def test_chips_are_not_idle_for_work_that_needs_none():
    lab = Lab(sized())
    lab.ask("running")
    lab.ask("large", "gpu-16")
    lab.ask("prepare", "gpu-0", cores=8)
    assert lab.why("prepare").reason == "BEHIND"
    assert idle_and_free(lab) == (0, 8)


def test_chips_outside_a_requests_queue_are_not_idle():
    lab = Lab(sized(4, queues={"main": {"default": True, "hosts": "h[1-2]"}, "other": {"hosts": "h[3-4]"}}))
    lab.ask("running")
    lab.ask("large", "gpu-16")
    assert idle_and_free(lab) == (0, 24)
    lab.ask("small", "gpu-1")
    assert idle_and_free(lab) == (8, 24)
