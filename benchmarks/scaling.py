"""How the cost of a decision changes with the queue, the fleet and what is asked for, as ratios from one run.

    python -m benchmarks.scaling [size|queues|million|tree|awkward|spread]

The pool is full, in racks of 16 and blocks of 256. Each step ends one running request and brings a new one.
"""

import gc
import random
import sys
import time
from collections.abc import Callable
from itertools import count

from sliceq.api.queued_resources import queued_resource
from sliceq.core.decide import decide
from sliceq.core.index.location import Location
from sliceq.model.commands import Command, Stimulus
from sliceq.model.events import StateChanged
from sliceq.model.lifecycle import State
from sliceq.model.settings import Settings
from sliceq.parsing import records

STEPS = 3000
SIZES = [1, 2, 4, 8, 8, 8, 16, 32, 64]
TREE = {
    "groups": {f"g{n}": {} for n in range(4)} | {f"h{n}": {"group": f"g{n % 4}"} for n in range(20)},
    "projects": {f"p{n}": {"group": f"h{n % 20}", "shareBetweenOwners": True} for n in range(100)},
}

Options = Callable[[str], dict]
"""What the request with this id asks for, beside its size."""


def command(document: dict, now: int) -> Command:
    return records.to_commands(document, records.channel_of(document), now)[0]


class FullPool:
    """Each method gives the nanoseconds that its decision took, with those of the timers before it."""

    def __init__(
        self,
        hosts: int,
        waiting: int,
        each: Options = lambda _: {},
        tree: bool = False,
        sizes: dict | None = None,
        queues: dict | None = None,
        **options: object,
    ) -> None:
        """`each` is for every request, and each of `options` for three in ten."""
        self.location, self.now, self.events = Location("lab"), 0, 0
        self._chance, self._numbers, self._each, self._options = random.Random(1), count(), each, options
        self._running: list[str] = []
        racks = {f"r{n}": {"hosts": f"r{n}h[1-16]", "block": f"b{n // 16}"} for n in range(hosts // 16)}
        self._is_tree, pools = tree, {"gpu": {"chipsPerHost": 8, "racks": racks, **(sizes or {})}}
        self._send({"applyFleet": {"locations": {"lab": {"pools": pools, "queues": queues, **(TREE if tree else {})}}}})
        while self.location.unfinished_count - len(self._running) < waiting:
            self.create()
        for _ in range(100 if waiting else 0):  # indexes that are built on first use
            self.end()

    def _decide(self, stimuli: list[Stimulus]) -> int:
        started = time.process_time_ns()
        events = decide(self.location, stimuli, self.now, Settings())
        elapsed = time.process_time_ns() - started
        self._running += [e.subject for e in events if isinstance(e.data, StateChanged) and e.data.to is State.ACTIVE]
        self.events += len(events)
        return elapsed

    def _send(self, document: dict) -> int:
        return self.idle(1000) + self._decide([command(document, self.now)])

    def idle(self, millis: int) -> int:
        until, elapsed = self.now + millis, 0
        while (wake := self.location.next_wake()) is not None and wake < until:
            self.now = wake
            elapsed += self._decide([])
        self.now = until
        return elapsed

    def create(self, chips: int | None = None, **more: object) -> int:
        mix = {key: value for key, value in self._options.items() if self._chance.random() < 0.3}
        id_ = f"r{next(self._numbers)}"
        body = queued_resource(f"gpu-{chips or self._chance.choice(SIZES)}", **mix, **self._each(id_), **more)
        parent = f"projects/p{self._chance.randrange(100 if self._is_tree else 10)}/locations/lab"
        owner = f"o{self._chance.randrange(10)}" if self._is_tree else None
        create = {"parent": parent, "queuedResourceId": id_, "queuedResource": body}
        return self._send({"create": create, "owner": owner})

    def end(self) -> int:
        running, index = self._running, self._chance.randrange(len(self._running))
        running[index], running[-1] = running[-1], running[index]
        return self._send({"release": {"name": running.pop()}})


def microseconds_a_decision(pool: FullPool) -> float:
    gc.collect()
    return sum(pool.end() + pool.create() for _ in range(STEPS)) / (2 * STEPS) / 1000


def size() -> None:
    for title, options in [("plain", {}), ("limits and same-rack", {"max_run": 10**6, "same_rack": True})]:
        base = microseconds_a_decision(FullPool(1600, 1000, **options))
        queue = microseconds_a_decision(FullPool(1600, 100_000, **options)) / base
        fleet = microseconds_a_decision(FullPool(16_384, 1000, **options)) / base
        print(f"{title}: {base:.0f} us; 100,000 waiting / 1,000: {queue:.2f}; 16,384 hosts / 1,600: {fleet:.2f}")


def queues() -> None:
    """Ten queues of 30 racks each, of which every rack is in three. The pools take turns."""
    chance = random.Random(2)

    def unlike(_id: str) -> dict:
        named = {"cores": chance.randint(1, 128), "memory": f"{chance.randint(1, 1_024_000)}M"}
        return {"queue": f"q{chance.randrange(10)}", **named}

    def crowded(priority: Callable[[int], int]) -> FullPool:
        racks = {n: [f"r{(10 * n + step) % 100}h[1-16]" for step in range(30)] for n in range(10)}
        overlapping = {f"q{n}": {"hosts": hosts, "priority": priority(n)} for n, hosts in racks.items()}
        return FullPool(
            1600, 100_000, unlike, sizes={"coresPerHost": 128, "memoryPerHost": "1000G"}, queues=overlapping
        )

    pools = {"no queues": FullPool(1600, 100_000), "one priority": crowded(lambda _: 0), "ten": crowded(lambda n: n)}
    rounds = [list(map(microseconds_a_decision, pools.values())) for _ in range(3)]
    base, equal, ranked = map(sum, zip(*rounds, strict=True))
    print(f"100,000 waiting, no queues: {base / 3:.0f} us; in ten queues, with cores and memory that all differ:")
    print(f"  {equal / base:.2f} times that if the queues have one priority, and {ranked / base:.2f} if they have ten")


def million() -> None:
    """Ten arrays of 100,000, beside 1,000 other requests. The two take turns."""
    short, long = FullPool(1600, 1000), FullPool(1600, 1000)
    for _ in range(10):
        long.create(array="1-100000")
    assert sum(each.count for each in long.location.resources.values()) > 1_000_000
    rounds = [(microseconds_a_decision(short), microseconds_a_decision(long)) for _ in range(3)]
    base, cost = map(sum, zip(*rounds, strict=True))
    each = ", ".join(f"{cost / base:.2f}" for base, cost in rounds)
    print(f"1,000 waiting: {base / 3:.0f} us; a million more: {cost / base:.2f} ({each})")


def tree() -> None:
    """4 groups of 5 groups of 5 projects of 10 owners. The two take turns, so that both meet the same machine."""
    flat, deep = FullPool(1600, 100_000), FullPool(1600, 100_000, tree=True)
    base, cost = map(
        sum, zip(*((microseconds_a_decision(flat), microseconds_a_decision(deep)) for _ in range(3)), strict=True)
    )
    print(f"100,000 waiting from ten projects: {base / 3:.0f} us; from 1,000 owners, 4 deep: {cost / base:.2f}")


def awkward() -> None:
    """Beside 5,000 plain requests."""
    base = microseconds_a_decision(FullPool(1600, 5000))
    print(f"5,000 plain: {base:.0f} us")
    for constraint in ("in,rack,{}", "in,rack,all/{}"):
        pool = FullPool(1600, 5000, lambda id_, text=constraint: {"tags": [id_], "placement": text.format(id_)})
        print(f"5,000 with a tag each, {constraint.format('TAG')}: {microseconds_a_decision(pool) / base:.2f}")
    on_windows = {"placement": "timed,1000000,OPPORTUNITIES,fabric=none"}
    pool = FullPool(1600, 3000)
    for _ in range(2000):
        pool.create(**on_windows)
    print(f"2,000 of the 5,000 on OPPORTUNITIES windows: {microseconds_a_decision(pool) / base:.2f}")
    pool = FullPool(1600, 0)
    for _ in range(2000):
        pool.create(**on_windows)
    events, nanos = pool.events, pool.idle(100_000)
    print(f"  beside idle hosts, in 10 idle seconds: {nanos / 1e7:.1f} ms and {(pool.events - events) / 10:.0f} events")
    pool = FullPool(1600, 3000)
    for number in range(2000):
        pool.create(placement=f"AND(in,rack,all/absent:fabric!=v{number})")
    longest = max(pool.end() for _ in range(100))
    print(f"2,000 unlike constraints that are never met: at most {longest / 1e6:.0f} ms for a release and a second")


def spread() -> None:
    """256 nodes of one chip, on 320 hosts that are full of one-chip spot work."""
    seconds = []
    for placement in (None, "notin,node,t", "notin,node,all/t"):
        pool = FullPool(320, 0)
        for _ in range(320 * 8):
            pool.create(1, tier="spot")
        seconds.append(pool.create(1, nodes=256, tags=["t"], placement=placement) / 1e9)
        assert len(pool.location.pools["gpu"].claims.claimants) == 1
    print(f"preempting for 256 nodes: {seconds[0]:.2f} s; spread: {seconds[1] / seconds[0]:.2f} times that", end="")
    print(f"; spread, and apart from others' tags: {seconds[2] / seconds[0]:.2f}")


if __name__ == "__main__":
    for benchmark in (size, queues, million, tree, awkward, spread):
        if not sys.argv[1:] or benchmark.__name__ in sys.argv[1:]:
            benchmark()
