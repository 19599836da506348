"""Runs lanes of faults under the workload until enough have been felt, with the upgrade among them."""

import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

from tests.chaos.faults import Fault
from tests.chaos.site import WORKERS

_CYCLE_SECONDS, _CALM_SECONDS = 60, 15
"""Silence counts only while nothing interrupts status's ticks, so without a calm no host would ever go DOWN."""
_UPGRADE_FROM, _UPGRADE_BY = 0.1, 0.4
"""As shares of all faults. The rest wait for it, so that even a short run has most of them with agents."""
_UPGRADE_TRIES = 10


class Felt(NamedTuple):
    fault: Fault
    stage: str


class Injection:
    def __init__(self, site, workload, seed, wanted, log):
        self.felt, self.unfelt = [], 0
        self.agents_began = None
        self._site, self._workload, self._seed, self._wanted, self._log = site, workload, seed, wanted, log
        self._stage, self._open, self._began = "before agents", 0, time.monotonic()
        self._lock, self._has_failed = threading.Lock(), False

    def run(self, lanes, is_upgrade):
        self._stage = "on the release" if is_upgrade else self._stage
        with self._workload.running(), ThreadPoolExecutor(len(lanes) + 1) as threads:
            going = [threads.submit(self._upgrade if is_upgrade else self._add_agents)]
            going += [threads.submit(self._follow, *each) for each in enumerate(lanes)]
            try:
                while going:
                    for each in [each for each in going if each.done()]:
                        each.result()
                        going.remove(each)
                    self._site.supervise()
                    time.sleep(0.05)
            except BaseException:
                self._has_failed = True
                raise

    def _say(self, words):
        self._log(f"{time.strftime('%X')} {words}")

    def _is_over(self):
        return self._has_failed or len(self.felt) >= self._wanted

    def _follow(self, place, lane):
        chance = random.Random(f"{self._seed}/{place}")
        for number in count():
            time.sleep(chance.uniform(*lane.rest) / (1 if number else 3))
            while not (self._is_its_turn(lane) and self._take_a_place()):
                if self._is_over():
                    return
                time.sleep(0.25)
            fault, stage = lane.choose(chance, number), self._stage
            self._say(f"{fault.kind} {' '.join(fault.targets)} for {fault.seconds:.1f}s")
            was_felt = fault.inject(self._site, self._workload)
            with self._lock:
                self._open -= 1
                self.felt += [Felt(fault, stage)] * was_felt
                self.unfelt += not was_felt
                if was_felt and len(self.felt) % 50 == 0:
                    self._say(f"{len(self.felt)} faults so far")

    def _is_its_turn(self, lane):
        if lane.waits_for in (None, "agents"):
            return lane.waits_for is None or self.agents_began is not None
        is_calm = (time.monotonic() - self._began) % _CYCLE_SECONDS > _CYCLE_SECONDS - _CALM_SECONDS
        return not is_calm and (lane.waits_for == "calm" or self._site.brokers_are_in_sync())

    def _take_a_place(self):
        with self._lock:
            most = self._wanted * (_UPGRADE_BY if self.agents_began is None else 1)
            has_room = not self._has_failed and len(self.felt) + self._open < most
            self._open += has_room
            return has_room

    def _upgrade(self):
        while len(self.felt) < self._wanted * _UPGRADE_FROM and not self._has_failed:
            time.sleep(0.25)
        self._stage = "during the upgrade"
        for name in random.Random(self._seed).sample(WORKERS, len(WORKERS)):
            if self._has_failed:
                return
            self._say(f"replacing {name}")
            self._site.replace([name], sys.executable)
        for _ in range(_UPGRADE_TRIES):
            command = [sys.executable, "-m", "sliceq", "upgrade", "--kafka", self._site.kafka]
            result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
            self._say(f"sliceq upgrade exited with {result.returncode} {result.stderr.strip()}")
            if result.returncode == 0 or self._has_failed:
                self._add_agents()
                return
        raise TimeoutError(f"`sliceq upgrade` failed {_UPGRADE_TRIES} times")

    def _add_agents(self):
        self._site.start_agents()
        self._workload.add_agents()
        self._say("the agents' pool is up")
        self._stage, self.agents_began = "with agents", time.monotonic()
