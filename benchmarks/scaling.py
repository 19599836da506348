"""How the cost of a decision changes with the queue's length and the fleet's size, as ratios from one run.

    python benchmarks/scaling.py

The pool is full, in racks of 16 and blocks of 256. Each step ends one running request and brings a new one.
"""

import gc
import random
import time
from itertools import count

from sliceq.asking import queued_resource
from sliceq.core.decide import decide
from sliceq.core.location import Location
from sliceq.core.settings import Settings
from sliceq.model.commands import Command
from sliceq.model.events import StateChanged
from sliceq.model.lifecycle import State
from sliceq.parsing import records

STEPS = 3000
SIZES = [1, 2, 4, 8, 8, 8, 16, 32, 64]


def command(document: dict, now: int) -> Command:
    return records.to_commands(document, records.channel_of(document), now)[0]


def microseconds_a_decision(hosts: int, waiting: int, **options: object) -> float:
    chance, numbers, location, settings = random.Random(1), count(), Location("lab"), Settings()
    running: list[str] = []
    spent = now = 0

    def send(document: dict) -> int:
        nonlocal now
        now += 1000
        parsed = command(document, now)
        started = time.perf_counter_ns()
        events = decide(location, [parsed], now, settings)
        elapsed = time.perf_counter_ns() - started
        running.extend(e.subject for e in events if isinstance(e.data, StateChanged) and e.data.to is State.ACTIVE)
        return elapsed

    def create() -> int:
        mix = {key: value for key, value in options.items() if chance.random() < 0.3}
        body = queued_resource(f"gpu-{chance.choice(SIZES)}", **mix)
        parent = f"projects/p{chance.randrange(10)}/locations/lab"
        return send({"create": {"parent": parent, "queuedResourceId": f"r{next(numbers)}", "queuedResource": body}})

    def end() -> int:
        index = chance.randrange(len(running))
        running[index], running[-1] = running[-1], running[index]
        return send({"release": {"name": running.pop()}})

    racks = {f"r{n}": {"hosts": f"r{n}h[1-16]", "block": f"b{n // 16}"} for n in range(hosts // 16)}
    send({"applyFleet": {"locations": {"lab": {"pools": {"gpu": {"chipsPerHost": 8, "racks": racks}}}}}})
    while len(location.resources) - len(location.finished) - len(running) < waiting:
        create()
    for _ in range(100):  # indexes that are built on first use
        end()
    gc.collect()
    for _ in range(STEPS):
        spent += end() + create()
    return spent / (2 * STEPS) / 1000


if __name__ == "__main__":
    for title, options in [("plain", {}), ("limits and same-rack", {"max_run": 10**6, "same_rack": True})]:
        base = microseconds_a_decision(1600, 1000, **options)
        queue = microseconds_a_decision(1600, 100_000, **options) / base
        fleet = microseconds_a_decision(16_384, 1000, **options) / base
        print(f"{title}: {base:.0f} us; 100,000 waiting / 1,000: {queue:.2f}; 16,384 hosts / 1,600: {fleet:.2f}")
