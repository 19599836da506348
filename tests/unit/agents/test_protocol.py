"""A few seeds of tests/protocol. `python -m tests.protocol SEED` tells one's story."""

from collections import Counter

import pytest

from tests.protocol.guards import GUARDS
from tests.protocol.judge import Violation
from tests.protocol.world import AgentWorld
from tests.support.patches import applied


def run(seeds):
    return [AgentWorld(seed).run() for seed in seeds]


@pytest.fixture(scope="module")
def worlds():
    return run(range(6))


def test_lost_late_and_repeated_messages_and_restarts_break_no_promise(worlds):
    seen = sum((world.weather.counts + world.judge.outcomes for world in worlds), Counter())
    messages = [f"{fate} {kind}" for fate in ("lost", "late", "repeated") for kind in ("call", "answer", "report")]
    assert {*messages, "agent restarted", "status restarted", "status behind", "SUCCEEDED", "HOST_LOST"} <= set(seen)


def test_a_seed_tells_the_same_story_each_time(worlds):
    assert AgentWorld(0).run().judge.story == worlds[0].judge.story


@pytest.mark.parametrize("name", GUARDS)
def test_the_judge_notices_when_a_guard_is_taken_out(name):
    guard = GUARDS[name]
    with applied(*guard.patches), pytest.raises(Violation):
        run(range(guard.seed, guard.seed + 100))
