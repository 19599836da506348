"""What a restore does to a location. tests/integration has it with real agents."""

import pytest

from sliceq.core.lifecycle.admin import mark_restore
from sliceq.core.lifecycle.decision import Decision
from sliceq.core.state.fold import BrokenLog, fold
from sliceq.model.agents import SuccessReport
from sliceq.model.events import Event, Restored
from sliceq.model.settings import Settings
from sliceq.model.status import status_of
from tests.support.agent_lab import AgentLab
from tests.support.lab import refusal


def restore(lab):
    mark_restore(decision := Decision(lab.location, lab.simulator.now, Settings()))
    for event in decision.events:
        lab._observe(event)
    return lab


def test_no_job_starts_until_it_is_resumed_and_one_that_runs_goes_on():
    lab = AgentLab(hosts=2)
    lab.submit("ends")
    lab.submit("fails", job_fields={"retries": 1})
    lab.submit("waits", array="0-1")
    lab.submit("held", paused=True)
    restore(lab)
    assert lab.states("ends", "fails") == ["ACTIVE"] * 2
    lab.exit("ends")
    lab.exit("fails", 1)
    lab.at(60)
    assert (lab["ends"].outcome.status, lab["fails"].attempt, lab["waits-0"].attempt) == ("SUCCEEDED", 1, 0)
    assert [lab[id_].pause_cause for id_ in ("fails", "waits-1", "held")] == ["RESTORED", "RESTORED", None]
    assert "restored from a backup" in lab.why("waits-0").message
    lab.do("update", "waits", priority=1)
    assert lab["waits-0"].pause_cause == "RESTORED"
    lab.do("update", "waits", paused=False)
    assert [(lab[id_].state, lab[id_].pause_cause) for id_ in ("waits-0", "waits-1")] == [("PROVISIONING", None)] * 2


def test_a_success_that_was_lost_counts_for_its_dependants_whoever_tells_of_it():
    lab = AgentLab()
    lab.submit("full", "gpu-32")
    lab.submit("prep")
    lab.submit("wide", "gpu-16", job_fields={"eachHost": True})
    lab.submit("next", after=["prep", "wide"])
    lab.submit("cleanup", after_failure="prep")
    assert refusal(lab.do("release", "prep", succeeded=True))[0] == 9
    restore(lab)
    told = [("prep", lab["prep"].uid), ("wide", lab["wide"].uid), ("full", lab["full"].uid), ("next", "lab/0")]
    lab.tell(successes=tuple(SuccessReport(lab.name(id_), uid, 2, "h3") for id_, uid in told))
    statuses = [status_of(lab[id_]) for id_ in ("prep", "cleanup", "wide", "full", "next")]
    assert statuses == ["SUCCEEDED", "FAILED", "QUEUED", "RUNNING", "QUEUED"]
    assert (lab["prep"].attempt, lab["prep"].ran_on[-1].hosts) == (2, ("h3",))
    lab.do("release", "wide", succeeded=True)
    assert (status_of(lab["wide"]), lab["next"].awaits) == ("SUCCEEDED", ())


def test_ids_are_past_those_of_the_lost_system_and_of_an_earlier_restore():
    first, second = AgentLab(), AgentLab()
    exported = first.location.seq
    restore(first).submit("sweep", array="0-199")
    second.at(5)
    restore(second).submit("next")
    assert exported + 1_000_000 < first["sweep-0"].first_seq < first.location.seq < second["next"].first_seq


@pytest.mark.parametrize(("after", "seq"), [(-1, 100), (1, 100), (0, -1)])
def test_a_mark_does_not_excuse_missing_events(after, seq):
    location = AgentLab().location
    with pytest.raises(BrokenLog):
        fold(location, Event("lab", 0, "", Restored(location.seq + after, seq=location.seq + seq)))
