import asyncio
import threading

import pytest

from sliceq.parsing import records
from sliceq_status.store import insights
from tests.support.builders import LOCATION, create, name_of
from tests.support.lab import Lab
from tests.unit.status.test_agents import Replica


def command(**body):
    return records.to_commands(create("tried", "gpu-1", body=body), records.Channel.REQUESTS, 0)[0]


@pytest.fixture
def replica():
    lab = Lab()
    lab.ask("a", "gpu-1")
    replica = Replica(lab)
    replica.catch_up()
    replica.catalog.table.clocks[LOCATION] = lab.location.seq, lab.location.time
    return replica


def test_one_askers_many_questions_take_turns_with_anothers(replica):
    async def ask():
        asked, answered = insights.Insights(replica.catalog), []

        async def why(asker):
            await asked.activities(LOCATION, name_of("a"), True, asker)
            answered.append(asker)

        await asyncio.gather(*map(why, ["ada"] * 50 + ["grace"]))
        return answered.index("grace")

    assert asyncio.run(ask()) == 1


def test_a_large_dry_run_holds_up_neither_why_nor_a_small_one(replica, monkeypatch):
    may_end, real = threading.Event(), insights.dry_run

    def slow_if_large(location, tried, now):
        assert tried.array is None or may_end.wait(30)
        return real(location, tried, now)

    async def ask():
        asked = insights.Insights(replica.catalog)
        large = asyncio.create_task(asked.dry_run(command(array={"indexes": "1-100"})))
        await asyncio.sleep(0)
        others = await asked.activities(LOCATION, name_of("a"), True), await asked.dry_run(command())
        assert not large.done()
        may_end.set()
        return [view.state for view in (*others, await large)]

    monkeypatch.setattr(insights, "dry_run", slow_if_large)
    assert asyncio.run(ask()) == ["ACTIVE"] * 3
