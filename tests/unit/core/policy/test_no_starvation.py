"""Seeded settings, under a stream of work that never ends, with one request that must get through."""

import os
import random
from itertools import count

import pytest

from sliceq.model.lifecycle import QUEUED
from tests.support.builders import location, pool
from tests.support.lab import Lab

SEEDS = range(int(os.environ.get("SLICEQ_TEST_SEEDS", "25")))
LONGEST, TURN = 300, 60
PATIENCE = 150 * LONGEST
PROJECTS, OWNERS = "abc", ("ada", "bo", "cy")


def some(chance, **options):
    return {key: value for key, value in options.items() if chance.random() < 0.4}


def fleet(chance):
    def project():
        per_owner = some(chance, chips={"gpu": 16}, running=chance.randint(1, 3))
        terms = some(chance, quota={"gpu": 16}, spotQuota={"gpu": 16}, group=chance.choice(["top", "inner"]))
        return terms | some(chance, weight=chance.choice([0.5, 4]), shareBetweenOwners=True, perOwner=per_owner)

    settings = some(chance, turnSeconds=TURN, minRunSeconds=100, defaultRunSeconds=LONGEST, lendSeconds=0)
    other = pool(racks={"t": {"hosts": "t1"}}, **some(chance, turnSeconds=TURN))
    return location(
        {"gpu": pool(4, noticeSeconds=chance.choice([0, 5]), backfill=chance.random() < 0.9, **settings), "tpu": other},
        groups={"top": some(chance, quota={"gpu": 24}), "inner": {"group": "top", **some(chance, quota={"gpu": 16})}},
        projects={name: project() for name in PROJECTS},
        **some(chance, usageHalfLifeSeconds=chance.choice([0, 1000])),
    )


def ask(lab, chance, id_, size, tier, **more):
    options = some(chance, resumable=True, max_run=LONGEST, alternatives=["tpu-8"])
    options |= some(chance, borrow=True) if tier == "on-demand" else {}
    who = {"project": chance.choice(PROJECTS), "owner": chance.choice(OWNERS)}
    lab.ask(id_, f"gpu-{size}", tier=tier, requeue=True, **who, **options, **more)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_settings_starve_a_request_or_make_two_preempt_each_other_for_ever(seed):
    chance, numbers = random.Random(seed), count()
    lab = Lab(fleet(chance))
    lab.simulator._restart = 10_000
    tier = chance.choice(["on-demand", "on-demand", "spot"])
    sizes = chance.choice([[1], [4], [1, 2, 4, 8], [8], [3, 16]])

    def keep_it_crowded():
        for _ in range(15 - sum(each.state in QUEUED for each in lab.location.resources.values())):
            its_tier = "spot" if chance.random() < 0.2 else tier
            ask(lab, chance, f"s{next(numbers)}", chance.choice(sizes), its_tier, lasting=chance.randint(30, LONGEST))

    for _ in range(3):
        keep_it_crowded()
        lab.at(lab.simulator.now / 1000 + 50)
    ask(lab, chance, "patient", chance.choice([1, 8, 16]), tier, lasting=LONGEST)
    while lab["patient"].state != "SUSPENDED":
        assert lab.simulator.now < PATIENCE * 1000, lab.why("patient").message
        keep_it_crowded()
        lab.at(lab.simulator.now / 1000 + 50)

    lab.at(lab.simulator.now / 1000 + PATIENCE)
    assert lab.location.unfinished_count == 0


QUEUES = {"left": "h[1-2]", "middle": "h[2-3]", "right": "h[3-4]", "all": "h[1-4]"}
NEEDS = [
    ("gpu-0", {"cores": 60}),
    ("gpu-0", {"memory": "all"}),
    ("gpu-0.25", {}),
    ("gpu-1", {"memory": "450G"}),
    ("gpu-2", {"cores": 50, "memory": "300G"}),
    ("gpu-8", {}),
    ("gpu-16", {"cores": 8}),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_starves_for_cores_or_memory_or_among_equals_for_its_queue(seed):
    chance, numbers = random.Random(seed), count()
    queues = {name: {"hosts": hosts, **some(chance, perOwner={"chips": {"gpu": 16}})} for name, hosts in QUEUES.items()}
    lab = Lab(location({"gpu": pool(4, coresPerHost=64, memoryPerHost="512G", partsPerChip=4)}, queues=queues))
    tier, sizes = chance.choice(["on-demand", "on-demand", "spot"]), chance.sample([0, 0.25, 0.5, 1, 2], 2)

    def ask_for(id_, type_, lasting, **named):
        who = {"project": chance.choice(PROJECTS), "owner": chance.choice(OWNERS), "queue": chance.choice([*QUEUES])}
        lab.ask(id_, type_, tier=tier, lasting=lasting, **who, **named, **some(chance, max_run=LONGEST))

    def keep_it_crowded():
        for _ in range(12 - sum(each.state in QUEUED for each in lab.location.resources.values())):
            named = some(chance, cores=chance.randint(4, 24), memory=f"{chance.randint(40, 200)}G")
            ask_for(f"s{next(numbers)}", f"gpu-{chance.choice(sizes)}", chance.randint(30, LONGEST), **named)
        lab.at(lab.simulator.now / 1000 + 20)

    for _ in range(10):
        keep_it_crowded()
    type_, named = chance.choice(NEEDS)
    ask_for("patient", type_, LONGEST, **named)
    while not lab["patient"].was_active:
        assert lab.simulator.now < PATIENCE * 1000, lab.why("patient").message
        keep_it_crowded()
