"""The reference cases of sharing, each through `sliceq simulate` and judged from its events."""

import json
import subprocess
import sys
from collections import defaultdict
from datetime import datetime

import pytest

DAY = 24


class Result:
    """Times are in hours."""

    def __init__(self, events):
        self.runs, self.chips, self.arrivals, self.pool_chips = defaultdict(list), {}, {}, 0
        for event in events:
            fact, hours = event["data"], datetime.fromisoformat(event["time"]).timestamp() / 3600
            if "fleet" in fact:
                (pool,) = fact["fleet"]["pools"].values()
                self.pool_chips = pool["chipsPerHost"] * sum(len(rack["hosts"]) for rack in pool["racks"].values())
            elif event["type"] == "sliceq.state-changed.v1":
                _, project, *_, id_ = event["subject"].split("/")
                if "spec" in fact:
                    self.chips[id_] = project, sum(node["chips"] for node in fact["spec"]["nodes"])
                    self.arrivals[id_] = hours
                if fact["to"] == "ACTIVE":
                    self.runs[id_].append([hours, float("inf")])
                elif fact.get("from") == "ACTIVE":
                    self.runs[id_][-1][1] = hours

    def chip_hours(self, first_day, last_day, project=None):
        return sum(
            self.chips[id_][1] * max(0, min(end, last_day * DAY) - max(start, first_day * DAY))
            for id_, runs in self.runs.items()
            for start, end in runs
            if project in (None, self.chips[id_][0])
        )

    def part_of(self, project, first_day, last_day):
        return self.chip_hours(first_day, last_day, project) / self.chip_hours(first_day, last_day)

    def in_use(self, first_day, last_day):
        return self.chip_hours(first_day, last_day) / (self.pool_chips * (last_day - first_day) * DAY)

    def start(self, id_):
        return self.runs[id_][0][0]

    def wait(self, id_):
        return self.start(id_) - self.arrivals[id_]

    def end(self, id_):
        return self.runs[id_][-1][1]


@pytest.fixture
def simulate(reference_data, tmp_path):
    def run(case):
        folder, events = reference_data / "cases" / f"sharing-{case}", tmp_path / "events.jsonl"
        options = "--fleet", folder / "fleet.yaml", next(folder.glob("jobs.*")), "--events", events
        subprocess.run([sys.executable, "-m", "sliceq", "simulate", *options], check=True, capture_output=True)
        return Result(map(json.loads, events.read_text().splitlines()))

    return run


def test_older_long_jobs_do_not_outdo_a_weight(simulate):
    assert simulate("old-long-jobs").part_of("a", 0, 28) >= 0.8


def test_small_jobs_do_not_outdo_a_weight(simulate):
    result = simulate("small-against-whole")
    assert result.part_of("a", 7, 28) >= 0.8
    assert result.in_use(7, 28) >= 0.85


@pytest.mark.parametrize("case", ["many-resumable", "turns-against-plain"])
def test_turns_go_by_weight(simulate, case):
    assert simulate(case).end("a0") <= 64


@pytest.mark.parametrize(
    ("case", "id_", "hours"),
    [
        ("turn-under-quota", "debug", 2),
        ("priority-under-quota", "bob", 24),
        ("wide-borrower", "wide", 24),
        ("use-that-hurt-nobody", "a-debug", 9),
    ],
)
def test_nothing_starves(simulate, case, id_, hours):
    assert simulate(case).wait(id_) < hours


def test_a_limit_counts_all_attempts(simulate):
    result = simulate("endless-turns")
    assert max(result.end("r0"), result.end("r1")) <= 16 * DAY


def test_a_hold_of_unknown_start_does_not_idle_the_pool(simulate):
    result = simulate("idle-behind-a-notebook")
    assert result.in_use(0, 7) >= 0.4
    assert result.start("wide") - result.end("notebook") <= 3
