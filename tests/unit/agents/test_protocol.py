"""A few seeds of tests/protocol. `python -m tests.protocol agents SEED` tells one's story."""

from collections import Counter

import pytest

from tests.protocol.guards import GUARDS
from tests.protocol.judge import Violation
from tests.protocol.world import WORLDS
from tests.support.patches import applied


def run(kind, seeds):
    return [WORLDS[kind](seed).run() for seed in seeds]


@pytest.fixture(scope="module", params=WORLDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def worlds(kind):
    return run(kind, range(6))


def test_lost_late_and_repeated_messages_and_restarts_break_no_promise(kind, worlds):
    seen = sum((world.weather.counts + world.judge.outcomes for world in worlds), Counter())
    messages = [f"{fate} {what}" for fate in ("lost", "late", "repeated") for what in ("call", "answer", "report")]
    own = {
        "agents": {"agent restarted", "part of a chip", "no chips"},
        "kubernetes": {"controller restarted", "lost write", "late watch", "RELEASED"},
    }
    assert {*messages, *own[kind], "status restarted", "status behind", "SUCCEEDED", "HOST_LOST"} <= set(seen)


def test_a_seed_tells_the_same_story_each_time(kind, worlds):
    assert WORLDS[kind](0).run().judge.story == worlds[0].judge.story


@pytest.mark.parametrize("name", GUARDS)
def test_the_judge_notices_when_a_guard_is_taken_out(name):
    guard = GUARDS[name]
    with applied(*guard.patches), pytest.raises(Violation):
        run(guard.world, range(guard.seed, guard.seed + 100))
