"""Runs lanes of faults under the workload until enough have been felt, with the upgrade among them."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

from tests.chaos.faults import Fault
from tests.chaos.upgrade import upgrade_agents, upgrade_services

_CYCLE_SECONDS, _CALM_SECONDS = 60, 15
"""Silence counts only while nothing interrupts status's ticks, so without a calm no host would ever go DOWN."""
_UPGRADE_FROM, _UPGRADE_BY = 0.1, 0.3
"""As shares of all faults. The rest wait for it, so that even a short run has most of them on today's code."""
_TODAY = "on today's code"


class Felt(NamedTuple):
    fault: Fault
    stage: str


class Injection:
    def __init__(self, site, workload, seed, wanted, log):
        self.felt, self.unfelt = [], 0
        self._site, self._workload, self._seed, self._wanted, self._log = site, workload, seed, wanted, log
        self._stage, self._open, self._began = _TODAY, 0, time.monotonic()
        self._lock, self._has_failed = threading.Lock(), False

    def run(self, lanes, is_upgrade):
        self._stage = "on the release" if is_upgrade else self._stage
        with self._workload.running(), ThreadPoolExecutor(len(lanes) + 1) as threads:
            going = [threads.submit(self._upgrade)] if is_upgrade else []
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
            fault = lane.choose(chance, number)
            while not (self._is_its_turn(lane, fault) and self._take_a_place()):
                if self._is_over():
                    return
                time.sleep(0.25)
            stage = self._stage
            self._say(f"{fault.kind} {' '.join(fault.targets)} for {fault.seconds:.1f}s")
            was_felt = fault.inject(self._site, self._workload)
            with self._lock:
                self._open -= 1
                self.felt += [Felt(fault, stage)] * was_felt
                self.unfelt += not was_felt
                if was_felt and len(self.felt) % 50 == 0:
                    self._say(f"{len(self.felt)} faults so far")

    def _is_its_turn(self, lane, fault):
        if fault.needs_the_upgrade and self._stage != _TODAY:
            return False
        if lane.waits_for is None:
            return True
        is_calm = (time.monotonic() - self._began) % _CYCLE_SECONDS > _CYCLE_SECONDS - _CALM_SECONDS
        return not is_calm and (lane.waits_for == "calm" or self._site.brokers_are_in_sync())

    def _take_a_place(self):
        with self._lock:
            most = self._wanted * (1 if self._stage == _TODAY else _UPGRADE_BY)
            has_room = not self._has_failed and len(self.felt) + self._open < most
            self._open += has_room
            return has_room

    def _upgrade(self):
        while len(self.felt) < self._wanted * _UPGRADE_FROM and not self._has_failed:
            time.sleep(0.25)
        if not self._has_failed:
            self._stage = "during the upgrade"
            self._say("upgrading the services")
            upgrade_services(self._site)
            self._say("upgrading the agents")
            upgrade_agents(self._site, self._workload)
            self._say("all is upgraded")
            self._stage = _TODAY
