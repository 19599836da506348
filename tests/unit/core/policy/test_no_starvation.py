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
