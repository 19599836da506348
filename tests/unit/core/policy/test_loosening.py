"""An `update` by which a waiting request asks for less."""

import pytest
from click.testing import CliRunner

from sliceq import Client
from sliceq.api.views import resource_view
from sliceq_cli.main import cli
from sliceq_status.google import translation
from sliceq_status.google.messages import Version
from tests.support.builders import location, pool
from tests.support.lab import Lab, refusal

JOB = {"job": {"command": ["work"], "env": {"SEED": "7"}}}
OTHER = pool(racks={"r": {"hosts": "x1"}}, driver={"kind": "agent"})


def busy_lab(quota=64, **terms):
    """One of four hosts is free, and `big` is another project's."""
    fleet = location(
        {"gpu": pool(driver={"kind": "agent"}), "old": OTHER},
        projects={"vision": {"quota": {"gpu": quota}, **terms}, "*": {}},
    )
    lab = Lab(fleet)
    lab.ask("big", "gpu-24", project="speech", max_run=7200)
    lab.ask("all", "old-8", project="speech")
    lab.at(1)
    return lab


@pytest.mark.parametrize(
    ("kind", "type_", "options"),
    [
        ("smaller", "gpu-16", {}),
        ("smaller", "gpu-8", {"nodes": 3}),
        ("smaller", "gpu-16", {"nodes": 2}),
        ("sooner", "gpu-8", {"valid_after": 500}),
        ("unconstrained", "gpu-8", {"placement": "in,node,all/absent"}),
        ("spot", "gpu-8", {}),
        ("borrow", "gpu-8", {}),
        ("shorter", "gpu-8", {}),
    ],
)
def test_a_suggested_command_starts_the_request_and_keeps_all_else(kind, type_, options, monkeypatch):
    lab = busy_lab(quota=8 if kind in ("spot", "borrow") else 64)
    if kind == "shorter":
        lab.ask("wide", "gpu-32", project="speech")
    if kind in ("spot", "borrow"):
        lab.do("update", "big", priority=0)
        lab.ask("in-quota", "gpu-1", project="vision")
        lab.do("release", "big")
        lab.at(100)
    lab.ask("a", type_, body=JOB, **options, **({} if kind == "sooner" else {"alternatives": [("old-8", 60)]}))
    lab.ask("next", after="a")
    before = lab["a"]
    (flags,) = (each.update_flags for each in lab.why("a").suggestions if each.kind == kind)

    def submit(_, command):
        lab.send(command)
        return resource_view(lab["a"]).model_dump(mode="json")

    monkeypatch.setattr(Client, "submit", submit)
    result = CliRunner().invoke(cli, ["update", lab.name("a"), *flags.split(), "--url", "http://127.0.0.1:1"])
    after = lab["a"]
    assert (result.exit_code, bool(after.placement), lab["next"].state) == (0, True, "ACCEPTED"), result.output
    assert (after.uid, after.queued_resource, after.spec.arrival) == (
        before.uid,
        before.queued_resource,
        before.spec.arrival,
    )
    assert [each.pool for each in after.spec.alternatives] == [each.pool for each in before.spec.alternatives]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodeCount": 3}, "only get smaller"),
        ({"acceleratorType": "gpu-24"}, "only get smaller"),
        ({"acceleratorType": "old-8"}, "within its pool"),
        ({"acceleratorType": "gpu-12"}, "could then never start"),
        ({"tier": "spot"}, "could then never start"),
        ({"tier": "spot", "borrow": True}, "only an on-demand request"),
    ],
)
def test_a_change_that_cannot_be_is_refused_and_costs_nothing(changes, words):
    lab = busy_lab(spotQuota={"gpu": 1})
    lab.ask("a", "gpu-16", nodes=2)
    before = lab["a"]
    assert (words in refusal(lab.do("update", "a", **changes))[1], lab["a"]) == (True, before)


def test_what_runs_stays_as_it_is_and_so_does_the_size_of_a_job_of_slurms():
    lab = busy_lab()
    lab.ask("tasks", array="0-1")
    lab.ask("sbatch", nodes=2, body={"job": {"command": ["work"], "slurm": {"name": "a"}}})
    lab.do("update", "tasks", tier="spot")
    assert (lab["tasks-0"].spec.tier, lab["tasks-1"].spec.tier) == ("on-demand", "spot")
    assert "has started" in refusal(lab.do("update", "tasks-0", tier="spot"))[1]
    assert "Slurm" in refusal(lab.do("update", "sbatch", nodeCount=1))[1]


def test_a_resized_request_is_shown_at_its_new_size_and_frees_its_other_nodes_ids():
    lab = busy_lab()
    lab.ask("a", "gpu-16", nodes=2)
    lab.do("update", "a", nodeCount=1, acceleratorType="gpu-4")
    (spec,) = translation.queued_resource(lab["a"], Version.V2, details=True)["tpu"]["nodeSpec"]
    assert spec["node"]["acceleratorType"] == resource_view(lab["a"]).accelerator_type == "gpu-4"
    lab.ask("a-1", "gpu-1")
    assert "a-1" in lab


@pytest.mark.parametrize("change", [{"resources": {"cores": 4}}, {"acceleratorType": "cpu-4"}])
@pytest.mark.parametrize(("type_", "cores"), [("cpu-8", None), ("cpu-1", 8)])
def test_in_a_cpu_pool_new_cores_and_a_smaller_type_are_the_same_change(type_, cores, change):
    lab = Lab(location({"cpu": pool(1, chips=16, chip="cpu")}))
    lab.ask("holder", "cpu-12")
    lab.ask("a", type_, cores=cores)
    lab.do("update", "a", **change)
    assert [len(each.chips) for each in lab["a"].placement] == [4]
