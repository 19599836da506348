"""Hosts and chips that take no work because of what their agents say, or fail to."""

from sliceq.explain.activities import explain
from sliceq.model.agents import DrainedChip
from sliceq.model.commands import HeartbeatOutage
from sliceq.model.times import to_rfc3339
from tests.support.agent_lab import AGENT_DRIVER, AgentLab
from tests.support.builders import location, pool
from tests.support.lab import refusal

XID = DrainedChip(2, "XID 48", "XID", lasting=True)
FOREIGN = DrainedChip(0, "process 7", "FOREIGN_PROCESS")


def why(lab, id_):
    return explain(lab.location, lab.name(id_), lab.simulator.now)


def test_a_host_whose_agent_has_never_reported_takes_no_work_and_why_says_so():
    lab = AgentLab(hosts=1, agents=False)
    lab.submit("a")
    assert "no agent has ever reported from 1 host" in why(lab, "a").message
    assert [(group.diagnostic, group.detail) for group in why(lab, "a").groups] == [("DOWN", "NO_AGENT")]
    lab.agent("h1")
    assert lab["a"].state == "PROVISIONING"


def test_heartbeats_make_no_events():
    lab = AgentLab(hosts=2)
    events = len(lab.events)
    lab.heartbeats(600, "h1", "h2")
    assert len(lab.events) == events
    assert lab.agent("h1") == []


def test_a_silent_host_goes_down_its_job_moves_and_its_agent_brings_it_back():
    lab = AgentLab(hosts=2)
    lab.submit("a", requeue=True)
    lab.heartbeats(45, "h2")
    assert lab.host("h1") == "UP"
    lab.heartbeats(60, "h2")
    assert (lab.host("h1"), lab.hosts("a"), lab["a"].history[-2].cause) == (
        ("DOWN", "AGENT_SILENT"),
        ["h2"],
        "AGENT_SILENT",
    )
    lab.heartbeats(75, "h1", "h2")
    assert lab.host("h1") != "UP", "a heartbeat does not say that it is clean"
    lab.agent("h1")
    assert lab.host("h1") == "UP"


def test_an_outage_of_our_own_starts_every_silence_afresh():
    lab = AgentLab(hosts=1)
    lab.at(600)
    lab.simulator._decide(lab.location, [HeartbeatOutage()])
    lab.heartbeats(645)
    assert lab.host("h1") == "UP"


def test_an_operators_word_stands_but_a_drained_host_that_dies_loses_its_work():
    lab = AgentLab(hosts=1)
    lab.submit("a")
    lab.set_host("h1", "DRAINING")
    lab.heartbeats(60)
    assert lab.ending("a") == ("SUSPENDED", "HOST_LOST", "AGENT_SILENT", "HOST_LOST")
    lab.agent("h1")
    assert lab.host("h1") == ("DRAINING", None)


def test_an_operator_cannot_bring_up_a_host_whose_agent_is_silent():
    lab = AgentLab(hosts=1)
    lab.set_host("h1", "DOWN")
    lab.heartbeats(60)
    lab.set_host("h1", "UP")
    assert lab.host("h1") == ("DOWN", "AGENT_SILENT")


def test_when_most_of_a_pool_falls_silent_at_once_nothing_is_evicted_or_placed_there():
    lab = AgentLab(hosts=4)
    lab.submit("a")
    lab.heartbeats(15, "h2", "h3", "h4")  # agents call at different moments
    lab.heartbeats(600, "h4")
    assert [lab.host(f"h{n}") for n in (1, 2, 3, 4)] == [("DRAINING", "POOL_SILENT")] * 3 + ["UP"]
    assert lab["a"].state == "ACTIVE"

    lab.agent("h2")
    lab.agent("h3")
    lab.heartbeats(645, "h2", "h3", "h4")
    assert lab["a"].state == "ACTIVE", "the last one gets a whole silence once the network is back"
    lab.heartbeats(660, "h2", "h3", "h4")
    assert (lab.host("h1"), lab["a"].reason) == (("DOWN", "AGENT_SILENT"), "HOST_LOST")


def test_two_hosts_or_half_of_a_pool_are_not_the_network():
    for hosts, alive in [(2, ()), (6, ("h4", "h5", "h6"))]:
        lab = AgentLab(hosts=hosts)
        lab.heartbeats(60, *alive)
        assert lab.host("h1") == ("DOWN", "AGENT_SILENT")


def test_a_second_agent_counts_only_once_the_first_is_silent():
    lab = AgentLab(hosts=1)
    assert lab.agent("h1", id_="two") == []
    lab.heartbeats(60)
    lab.agent("h1", id_="two")
    assert (lab.location.agents["h1"].id, lab.host("h1")) == ("two", "UP")


def test_missing_chips_and_a_failed_check_drain_a_host_for_as_long_as_they_last():
    lab = AgentLab(hosts=1)
    lab.agent("h1", accelerators=7)
    assert lab.location.hosts["h1"].reason == "its agent finds 7 chips, and the fleet says 8"
    lab.agent("h1", accelerators=8, problem="no scratch disk")
    assert lab.host("h1") == ("DRAINING", "HEALTH_CHECK")
    lab.agent("h1", accelerators=8)
    assert lab.host("h1") == "UP"


def test_a_bad_chip_is_drained_alone_and_a_whole_host_request_waits_without_holding_the_rest():
    lab = AgentLab(hosts=1)
    lab.agent("h1", [XID])
    lab.submit("whole")
    lab.submit("part", "gpu-7")
    assert lab["part"].placement[0].chips == (0, 1, 3, 4, 5, 6, 7)
    assert (lab["whole"].state, lab["whole"].hold) == ("WAITING_FOR_RESOURCES", None)
    assert why(lab, "whole").message.endswith("1 chip is drained")


def test_a_hold_moves_off_a_host_that_loses_a_chip():
    lab = AgentLab(hosts=2)
    lab.submit("a", max_run=10)
    lab.submit("b", max_run=99)
    lab.submit("next")
    assert lab["next"].hold == {"h1": 8}
    lab.agent("h1", [XID])
    assert lab["next"].hold == {"h2": 8}


def test_a_claim_on_a_chip_that_goes_bad_is_void():
    lab = AgentLab(hosts=1)
    lab.submit("spot", tier="spot")
    lab.submit("a")
    lab.agent("h1", [XID])
    lab.stop("spot")
    assert (lab["a"].state, lab["a"].claim) == ("WAITING_FOR_RESOURCES", None)


def test_nobody_is_preempted_for_a_bad_chip():
    lab = AgentLab(hosts=1)
    lab.submit("on-0-to-3", "gpu-4", tier="spot")
    lab.at(10)
    lab.submit("on-4-to-7", "gpu-4", tier="spot")
    lab.set_host("h1", "DRAINING", chips=[5])
    lab.submit("a", "gpu-4")
    assert lab.states("on-0-to-3", "on-4-to-7") == ["SUSPENDING", "ACTIVE"]


def test_a_faulty_chip_stays_drained_until_an_operator_resumes_it_and_a_busy_one_does_not():
    lab = AgentLab(hosts=1)
    lab.agent("h1", [XID, FOREIGN])
    lab.agent("h1")
    assert lab.location.drained["h1"].chips == (XID,)
    lab.set_host("h1", "UP", chips=[2])
    assert lab.location.drained == {}
    assert "its chips are 0 to 7" in refusal(lab.set_host("h1", "DRAINING", chips=[8]))[1]


def test_hosts_that_are_switched_off_for_maintenance_do_not_hide_another_ones_death():
    window = {"hosts": "h[1-3]", "from": to_rfc3339(0), "until": to_rfc3339(10**6)}
    lab = AgentLab(location({"gpu": pool(5, driver=AGENT_DRIVER)}, maintenance={"power": window}))
    lab.heartbeats(60, "h5")
    assert lab.host("h4") == ("DOWN", "AGENT_SILENT")


def test_the_jobs_of_an_agent_that_is_too_old_are_not_given_up_when_it_falls_silent():
    lab = AgentLab()
    lab.submit("a", requeue=True)
    (host,) = lab.hosts("a")
    lab.agent(host, problem="too old", cause="AGENT_TOO_OLD")
    lab.heartbeats(300, *set(lab.location.pools_of_host) - {host})
    assert (lab["a"].state, lab["a"].attempt, lab.host(host)) == ("ACTIVE", 1, ("DRAINING", "AGENT_TOO_OLD"))
    lab.agent(host)
    assert (lab["a"].attempt, lab.host(host)) == (1, "UP")
