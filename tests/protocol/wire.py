"""What becomes of a message."""

import random
import time
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Weather:
    """The chances of each message, on every link."""

    lost: float = 0
    late: float = 0
    repeated: float = 0
    counts: Counter = field(default_factory=Counter)

    def clear(self):
        self.lost = self.late = self.repeated = 0


class Link:
    """One way. It has dice of its own, so the order of two links' messages in one instant changes nothing."""

    def __init__(self, seed, kind, name, weather):
        self.dice = random.Random(f"{seed} {kind} {name}")
        self._kind, self._weather, self._cut_until = kind, weather, 0

    def cut(self, seconds):
        self._cut_until = time.monotonic() + seconds

    def delays(self):
        """One for each copy that arrives."""
        if time.monotonic() < self._cut_until or self._befalls("lost"):
            return []
        first = self.dice.expovariate(1 / 3) if self._befalls("late") else self.dice.uniform(0.001, 0.02)
        return [first, first + self.dice.expovariate(1 / 6)] if self._befalls("repeated") else [first]

    def _befalls(self, fate):
        happens = self.dice.random() < getattr(self._weather, fate)
        self._weather.counts[f"{fate} {self._kind}"] += happens
        return happens
