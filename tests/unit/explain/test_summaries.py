from sliceq.explain.summaries import Summariser
from sliceq.explain.terms import Terms
from sliceq.model.sizes import Resources
from sliceq_slurm.showing.jobs import Line
from tests.support.builders import location, pool
from tests.support.lab import Lab

GIB = 1024


def fleet(cores=64, memory="800G"):
    return location({"gpu": pool(2, coresPerHost=cores, memoryPerHost=memory)})


def summariser(lab):
    return Summariser(Terms(lab.location.fleet), lab.location.resources.get, {})


def in_slurm(summary):
    line = Line(summary, 0)
    return line.cores, line.memory_mib


def test_a_request_that_has_ended_shows_what_it_was_granted_whatever_the_fleet_is_now():
    lab = Lab(fleet())
    lab.ask("a", "gpu-16", cores=8)
    lab.do("release", "a")
    lab.apply(fleet(memory="100G"))
    assert lab.states("a") == ["SUSPENDED"]
    assert Terms(lab.location.fleet).in_all(lab["a"]) == Resources(16, 1600 * GIB)
    assert in_slurm(summariser(lab).whole(lab["a"])) == (16, 1600 * GIB)


def test_one_that_ended_while_it_waited_again_shows_only_what_it_named():
    lab = Lab(fleet())
    lab.ask("a", "gpu-16", cores=8, tier="spot", requeue=True)
    lab.ask("preemptor", "gpu-16")
    lab.at(100)
    lab.do("release", "a")
    assert (lab["a"].ran_on[-1].memory_mib, lab.states("a")) == (1600 * GIB, ["SUSPENDED"])
    assert Terms(lab.location.fleet).in_all(lab["a"]) == Resources(16, None)


def test_other_projects_see_the_size_that_a_waiting_request_will_get():
    lab = Lab(fleet())
    lab.ask("a", "gpu-16")
    lab.ask("waits", "gpu-2")
    assert in_slurm(summariser(lab).with_shares(lab["waits"])) == (16, 200 * GIB)
