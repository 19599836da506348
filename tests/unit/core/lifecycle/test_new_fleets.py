"""A new fleet fails no waiting request unless it is forced, and a trial says beforehand what it would cost."""

import pytest

from sliceq.core.index.location import Location
from sliceq.explain.fleet_trial import try_fleet
from sliceq.model.settings import Settings
from sliceq.parsing import records
from tests.support.agent_lab import AGENT_DRIVER, AgentLab
from tests.support.builders import LOCATION, location, pool
from tests.support.lab import Lab, refusal

ONLY_SPEECH = location({"gpu": pool(2)}, projects={"speech": {"weight": 2}})


def trial(lab, fleet, **more):
    document = {"applyFleet": {"locations": {LOCATION: fleet}, **more}}
    (command,) = records.to_commands(document, records.channel_of(document), 0)
    copy = Location.restore(LOCATION, lab.location.seq, lab.location.time, lab.location.records())
    return try_fleet(copy, command, lab.simulator.now, Settings())


def ids(affected):
    return [(each.name.rpartition("/")[2], each.tasks) for each in affected]


def busy(**options):
    lab = Lab(location({"gpu": pool(2), "old": pool(racks={"r": {"hosts": "o1"}})}))
    lab.ask("running", "gpu-16", **options)
    return lab


def test_naming_one_project_is_refused_and_the_refusal_says_what_to_add():
    lab = busy()
    lab.ask("waits")
    code, message = refusal(lab.apply(ONLY_SPEECH))
    assert (code, "vision/waits" in message, 'add "*"' in message, "--force" in message) == (9, True, True, True)
    assert (lab["waits"].state, lab.location.fleet.projects) == ("WAITING_FOR_RESOURCES", None)
    lab.apply(location({"gpu": pool(2)}, projects={"speech": {"weight": 2}, "*": {"weight": 1}}))
    assert (lab["waits"].state, len(lab.location.fleet.projects)) == ("WAITING_FOR_RESOURCES", 2)


@pytest.mark.parametrize(
    ("type_", "options", "fleet"),
    [
        ("gpu-8", {}, ONLY_SPEECH),
        ("gpu-8", {"valid_after": 3600}, ONLY_SPEECH),
        ("old-8", {"paused": True}, location({"gpu": pool(2)})),
        ("gpu-16", {}, location({"gpu": pool(2)}, projects={"*": {"quota": {"gpu": 8}}})),
        ("gpu-8", {"max_run": 7200}, location({"gpu": pool(2, maxRunSeconds=3600)})),
        ("gpu-16", {}, location({"gpu": pool(2)}, reservations={"r": {"project": "speech", "hosts": "h1"}})),
    ],
)
def test_the_trial_and_the_refusal_name_what_force_then_fails(type_, options, fleet):
    lab = busy()
    lab.ask("waits", type_, **options)
    tried = trial(lab, fleet)
    assert (ids(tried.failed), tried.refusal.message) == ([("waits", None)], refusal(lab.apply(fleet))[1])
    assert "create." not in tried.failed[0].message + tried.refusal.message
    assert trial(lab, fleet, force=True) == tried._replace(refusal=None)
    lab.apply(fleet, force=True)
    assert (lab.states("running", "waits"), lab["waits"].error.problem) == (
        ["ACTIVE", "FAILED"],
        tried.failed[0].message,
    )


def test_the_trial_lists_dependants_arrays_running_work_and_deleted_records():
    lab = busy(requeue=True)
    lab.ask("done", "old-8", lasting=1)
    lab.at(100)
    lab.ask("sweep", array="0-4")
    lab.ask("then", project="speech", after=lab.name("sweep"))
    lab.ask("fine", project="speech")
    tried = trial(lab, {**ONLY_SPEECH, "recordRetentionSeconds": 60})
    assert ids(tried.failed) == [("sweep", 5), ("then", None)]
    assert (ids(tried.cannot_start_again), tried.deleted) == ([("running", None)], 1)


def test_neither_running_work_nor_one_alternative_of_two_stands_in_the_way():
    lab = busy()
    lab.ask("other", "old-8", lasting=10)
    lab.ask("either", alternatives=["old-8"], project="speech", valid_after=60)
    lab.at(20)
    assert lab.apply(ONLY_SPEECH)[0]["type"] == "sliceq.fleet-applied.v1"
    assert lab["either"].state != "FAILED"


def test_work_on_its_way_back_to_the_queue_counts_as_waiting():
    lab = AgentLab(hosts=2)
    lab.submit("a")
    lab.do("requeue", "a")
    assert "vision/a" in refusal(lab.apply({**ONLY_SPEECH, "pools": {"gpu": pool(2, driver=AGENT_DRIVER)}}))[1]


def test_not_even_force_turns_chips_in_use_into_cores():
    lab = AgentLab(hosts=1)
    lab.submit("a")
    cores = location({"gpu": pool(1, driver=AGENT_DRIVER, chip="cpu")})
    assert "hosts in use" in refusal(lab.apply(cores, force=True))[1]
