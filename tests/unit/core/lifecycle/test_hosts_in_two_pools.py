"""A host with accelerators that gives cores to a `cpu` pool is still one host."""

import pytest

from sliceq.model.errors import Refused
from sliceq.model.times import to_rfc3339
from sliceq.parsing import records
from tests.support.agent_lab import AGENT_DRIVER, AgentLab
from tests.support.builders import LOCATION, location, pool
from tests.support.lab import refusal


def fleet(gpu_driver=AGENT_DRIVER, **more):
    cpu = pool(racks={"c": {"hosts": "h1"}}, chips=4, chip="cpu", driver=AGENT_DRIVER)
    return location({"cpu": cpu, "gpu": pool(1, driver=gpu_driver)}, **more)


def chips_of(lab, id_):
    return [(each.host, each.chips) for each in lab[id_].placement]


def test_it_has_one_name_and_one_state():
    lab = AgentLab(fleet())
    assert len(lab.set_host("h1", "DRAINING")) == 1
    lab.submit("cores", "cpu-1")
    lab.submit("chips", "gpu-1")
    assert chips_of(lab, "cores") == chips_of(lab, "chips") == []
    lab.set_host("h1", "UP")
    assert chips_of(lab, "cores") == chips_of(lab, "chips") == [("h1", (0,))]
    lab.work("cores")
    lab.work("chips")
    lab.heartbeats(60)
    assert lab.host("h1") == ("DOWN", "AGENT_SILENT")
    assert lab["cores"].reason == lab["chips"].reason == "HOST_LOST"


def test_its_agents_silence_leaves_the_work_of_a_pool_without_agents_alone():
    lab = AgentLab(fleet({"kind": "lease"}))
    lab.ask("lease", "gpu-1")
    lab.heartbeats(60)
    assert (lab.host("h1"), lab["lease"].state) == (("DOWN", "AGENT_SILENT"), "ACTIVE")


def test_drained_chips_are_accelerators_and_drained_cores_are_the_cpu_pools():
    lab = AgentLab(fleet())
    lab.set_host("h1", "DRAINING", chips=[0])
    lab.set_host("h1", "DRAINING", cores=[1, 2])
    lab.submit("cores", "cpu-2")
    lab.submit("chips", "gpu-7")
    assert (chips_of(lab, "cores"), chips_of(lab, "chips")) == ([("h1", (0, 3))], [("h1", tuple(range(1, 8)))])
    assert "its cores are 0 to 3" in refusal(lab.set_host("h1", "DRAINING", cores=[4]))[1]
    lab.set_host("h1", "UP")
    assert lab.location.drained == {}


def test_a_host_in_one_pool_has_cores_only_if_that_is_a_cpu_pool():
    assert "in no `cpu` pool" in refusal(AgentLab(hosts=1).set_host("h1", "DRAINING", cores=[0]))[1]
    lab = AgentLab(hosts=1, chip="cpu")
    lab.set_host("h1", "DRAINING", cores=[0])
    lab.set_host("h1", "UP", chips=[0])
    assert lab.location.drained == {}


def test_a_reservation_takes_only_its_accelerators_and_maintenance_takes_all_of_it():
    reserved = AgentLab(
        fleet(reservations={"launch": {"project": "speech", "hosts": "h1", "until": to_rfc3339(10**6)}})
    )
    closed = AgentLab(fleet(maintenance={"power": {"hosts": "h1", "from": to_rfc3339(0), "until": to_rfc3339(10**6)}}))
    for lab in (reserved, closed):
        lab.submit("cores", "cpu-1")
        lab.submit("chips", "gpu-1")
    assert [bool(lab[id_].placement) for lab in (reserved, closed) for id_ in ("cores", "chips")] == [
        True,
        *[False] * 3,
    ]


def test_it_may_leave_a_pool_in_which_it_is_idle():
    lab = AgentLab(fleet())
    lab.set_host("h1", "DRAINING", chips=[7], cores=[3])
    lab.submit("chips", "gpu-1")
    only_cores = location({"cpu": fleet()["pools"]["cpu"]})
    assert "hosts in use" in refusal(lab.send({"applyFleet": {"locations": {LOCATION: only_cores}}}))[1]
    lab.send({"applyFleet": {"locations": {LOCATION: location({"gpu": fleet()["pools"]["gpu"]})}}})
    drained = lab.location.drained["h1"]
    assert (list(lab.location.pools), len(drained.chips), drained.cores) == (["gpu"], 1, ())


def test_the_name_that_its_cores_once_had_is_refused():
    document = {"setHost": {"location": LOCATION, "host": "h1+cpu", "state": "DRAINING"}}
    with pytest.raises(Refused, match="one name in all of its pools"):
        records.to_commands(document, records.Channel.ADMIN, 0)
