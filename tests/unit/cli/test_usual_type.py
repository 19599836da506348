"""What a job gets when it names no type."""

import click
import pytest

from sliceq import SliceqError
from sliceq_cli.jobs.usual_type import usual_types


def pool(host, chips, **more):
    return {"chipsPerHost": chips, "driver": {"kind": "agent"}, "racks": {"r": {"hosts": [host]}}, **more}


POOLS = {
    "a100": pool("a1", 8),
    "rtx": pool("r1", 4),
    "small": pool("s1", 16, chip="cpu"),
    "large": pool("l1", 64, chip="cpu"),
}
QUEUES = {
    "train": {"hosts": ["a1"], "default": True},
    "gpu": {"hosts": ["a1", "r1"]},
    "cpu": {"hosts": ["s1", "l1"]},
    "any": {},
}
FLEET = {"pools": POOLS, "queues": QUEUES}


@pytest.mark.parametrize(
    ("flags", "types"),
    [
        ({}, ["a100:1"]),
        ({"cores": 8}, ["a100:0"]),
        ({"queue": "GPU", "cores": 8}, ["a100:0", "rtx:0"]),
        ({"queue": "gpu", "hosts": ("r[1-2]",)}, ["rtx:1"]),
        ({"queue": "cpu"}, ["small:1", "large:1"]),
        ({"queue": "any", "cores": "all"}, ["small:1", "large:1"]),
        ({"queue": "any", "cores": 32}, ["large:1"]),
        ({"queue": "any", "cores": 100}, ["a100:0", "rtx:0"]),
    ],
)
def test_it_is_of_the_pools_that_its_queue_and_its_hosts_leave(flags, types):
    assert usual_types(FLEET, "agent", **flags) == types


def test_it_does_not_choose_between_kinds_of_accelerator():
    with pytest.raises(click.UsageError, match="such as a100-1, rtx-1"):
        usual_types(FLEET, "agent", queue="gpu")


def test_more_cores_than_any_host_has_are_refused():
    with pytest.raises(SliceqError, match="more than 64"):
        usual_types(FLEET, "agent", queue="cpu", cores=65)


@pytest.mark.parametrize("flags", [{"queue": "none"}, {"hosts": ("r1",)}, {"hosts": ("a[",)}])
def test_a_wrong_queue_or_host_is_left_for_the_refusal_to_name(flags):
    assert usual_types(FLEET, "agent", **flags) == ["a100:1"]
