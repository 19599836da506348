"""`scheduling.singleton`, which has the meaning of Slurm's `--dependency=singleton`."""

import json
import random

import pytest

from sliceq.core.index.location import Location
from tests.support.lab import Lab


@pytest.fixture
def lab():
    return Lab(driver={"kind": "agent"}, noticeSeconds=0)


def sbatch(lab, id_, name="chain", singleton=True, after=(), **options):
    scheduling = {"singleton": singleton, "after": [{"name": each} for each in after]}
    body = {"job": {"command": ["work"], "slurm": {"name": name}}, "scheduling": scheduling}
    return lab.ask(id_, "gpu-1", body=body, **{"owner": "ada", **options})


def running(lab):
    lab.at(lab.simulator.now / 1000 + 1)
    return sorted(each.name.rpartition("/")[2] for each in lab.location.resources.values() if each.placement)


def test_it_waits_for_its_owners_earlier_namesakes_in_any_project_whether_or_not_they_are_singletons(lab):
    sbatch(lab, "a", singleton=False)
    sbatch(lab, "b", singleton=False, project="speech")
    sbatch(lab, "c")
    sbatch(lab, "other-name", name="else")
    sbatch(lab, "other-owner", owner="bob")
    lab.do("release", "b")
    assert running(lab) == ["a", "other-name", "other-owner"]
    assert "it waits for a to end" in lab.why("c").message
    lab.do("release", "a")
    assert "c" in running(lab)


@pytest.mark.parametrize("verb", ["release", "delete", "doom"])
def test_the_end_of_one_in_the_middle_neither_lets_the_next_start_nor_fails_it(lab, verb):
    lab.ask("needed", paused=True)
    sbatch(lab, "a")
    sbatch(lab, "b", after=["needed"])
    sbatch(lab, "c")
    lab.do(*(("release", "needed") if verb == "doom" else (verb, "b")))
    assert running(lab) == ["a"]
    lab.do("release", "a")
    assert running(lab) == ["c"]


def test_it_waits_for_a_whole_array_and_for_a_later_namesake_that_runs_already(lab):
    sbatch(lab, "tasks", array="0-1")
    sbatch(lab, "next")
    sbatch(lab, "later", singleton=False)
    lab.do("release", "tasks-0")
    assert running(lab) == ["later", "tasks-1"]
    lab.do("release", "tasks-1")
    assert running(lab) == ["later"]
    lab.do("release", "later")
    assert running(lab) == ["next"]


def test_a_job_late_in_a_long_chain_costs_what_an_early_one_does(lab):
    sizes = [len(json.dumps(sbatch(lab, f"j{number:03}"))) for number in range(300)]
    assert sizes[-1] < 1.05 * sizes[1]
    changed = {event["subject"].rpartition("/")[2] for id_ in ("j150", "j000") for event in lab.do("release", id_)}
    assert changed <= {"j000", "j001", "j150", "j151"}


@pytest.mark.parametrize("seed", range(5))
def test_only_the_oldest_runs_through_cancels_explanations_and_restarts(lab, seed):
    chance, live = random.Random(seed), []
    for number in range(60):
        if live and chance.random() < 0.45:
            lab.do("release", live.pop(chance.randrange(len(live))))
        else:
            sbatch(lab, f"j{number}")
            live.append(f"j{number}")
        assert running(lab) == live[:1]
        state = lab.location
        restored = Location.restore(state.name, state.seq, state.time, state.records())
        with state.trial():
            for id_ in live[:1]:
                state.put_resource(lab.name(id_), None)
        for location in (state, restored):
            assert [location.namesakes.ahead_of(lab.name(id_)) for id_ in live[1:]] == [*map(lab.name, live[:-1])]
