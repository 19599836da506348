"""How the cost of a decision changes with the queue's length and the fleet's size, as ratios from one run.

    python -m benchmarks.scaling

The pool is full, in racks of 16 and blocks of 256. Each step ends one running request and brings a new one.
"""

import gc
import random
import time
from itertools import count

from sliceq.client.asking import queued_resource
from sliceq.core.decide import decide
from sliceq.core.index.location import Location
from sliceq.model.commands import Command
from sliceq.model.events import StateChanged
from sliceq.model.lifecycle import State
from sliceq.model.settings import Settings
from sliceq.parsing import records

STEPS = 3000
SIZES = [1, 2, 4, 8, 8, 8, 16, 32, 64]


def command(document: dict, now: int) -> Command:
    return records.to_commands(document, records.channel_of(document), now)[0]


class FullPool:
    """Each method gives the nanoseconds that its decision took."""

    def __init__(self, hosts: int, waiting: int, **options: object) -> None:
        self.location, self.now = Location("lab"), 0
        self._chance, self._numbers, self._options = random.Random(1), count(), options
        self._running: list[str] = []
        racks = {f"r{n}": {"hosts": f"r{n}h[1-16]", "block": f"b{n // 16}"} for n in range(hosts // 16)}
        self._send({"applyFleet": {"locations": {"lab": {"pools": {"gpu": {"chipsPerHost": 8, "racks": racks}}}}}})
        while len(self.location.resources) - len(self.location.finished) - len(self._running) < waiting:
            self.create()
        for _ in range(100):  # indexes that are built on first use
            self.end()

    def _send(self, document: dict) -> int:
        self.now += 1000
        parsed = command(document, self.now)
        started = time.perf_counter_ns()
        events = decide(self.location, [parsed], self.now, Settings())
        elapsed = time.perf_counter_ns() - started
        self._running += [e.subject for e in events if isinstance(e.data, StateChanged) and e.data.to is State.ACTIVE]
        return elapsed

    def create(self) -> int:
        mix = {key: value for key, value in self._options.items() if self._chance.random() < 0.3}
        body = queued_resource(f"gpu-{self._chance.choice(SIZES)}", **mix)
        parent, id_ = f"projects/p{self._chance.randrange(10)}/locations/lab", f"r{next(self._numbers)}"
        return self._send({"create": {"parent": parent, "queuedResourceId": id_, "queuedResource": body}})

    def end(self) -> int:
        running, index = self._running, self._chance.randrange(len(self._running))
        running[index], running[-1] = running[-1], running[index]
        return self._send({"release": {"name": running.pop()}})


def microseconds_a_decision(hosts: int, waiting: int, **options: object) -> float:
    pool = FullPool(hosts, waiting, **options)
    gc.collect()
    return sum(pool.end() + pool.create() for _ in range(STEPS)) / (2 * STEPS) / 1000


if __name__ == "__main__":
    for title, options in [("plain", {}), ("limits and same-rack", {"max_run": 10**6, "same_rack": True})]:
        base = microseconds_a_decision(1600, 1000, **options)
        queue = microseconds_a_decision(1600, 100_000, **options) / base
        fleet = microseconds_a_decision(16_384, 1000, **options) / base
        print(f"{title}: {base:.0f} us; 100,000 waiting / 1,000: {queue:.2f}; 16,384 hosts / 1,600: {fleet:.2f}")
