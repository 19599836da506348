import asyncio
import threading

from sliceq.parsing import records
from sliceq_status import insights
from tests.support.builders import LOCATION, create
from tests.support.lab import Lab
from tests.unit.status.test_agents import Replica


def command(**body):
    return records.to_commands(create("tried", "gpu-1", body=body), records.Channel.REQUESTS, 0)[0]


def test_a_large_dry_run_holds_up_neither_why_nor_a_small_one(monkeypatch):
    lab, may_end, real = Lab(), threading.Event(), insights.dry_run
    lab.ask("a", "gpu-1")
    replica = Replica(lab)
    replica.catch_up()
    replica.catalog.table.clocks[LOCATION] = lab.location.seq, lab.location.time

    def slow_if_large(location, tried, now):
        assert tried.array is None or may_end.wait(30)
        return real(location, tried, now)

    async def ask():
        asked = insights.Insights(replica.catalog)
        large = asyncio.create_task(asked.dry_run(command(array={"indexes": "1-100"})))
        await asyncio.sleep(0)
        others = await asked.activities(LOCATION, lab.name("a"), True), await asked.dry_run(command())
        assert not large.done()
        may_end.set()
        return [view.state for view in (*others, await large)]

    monkeypatch.setattr(insights, "dry_run", slow_if_large)
    assert asyncio.run(ask()) == ["ACTIVE"] * 3
