"""Faults, and the lanes that choose them. A lane has one fault at a time, and lanes run side by side.

Each fault lasts as long as its call, and says whether it was felt. One that was not does not count.
"""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.chaos.exposed_site import AGENTS, AGENTS_LOCATION
from tests.chaos.network import CLIENT, Harm
from tests.chaos.site import BROKERS, REPLICAS, WORKERS

LONG = (11, 15)
"""Past every session, which lasts 10 seconds at most, and past twice the agents' silence."""
_BLACKOUT_SECONDS = 60
_CLIENT_CUT_SECONDS = 4
"""A client that is cut off from Kafka for its heartbeat timeout rightly loses its run."""


class Fault(NamedTuple):
    kind: str
    targets: tuple[str, ...]
    seconds: float
    inject: Callable
    """Takes the site and the workload."""

    @property
    def label(self):
        parts = dict.fromkeys(target.rstrip("1234") for target in self.targets)
        return f"{self.kind} {'-'.join(parts)}".strip()


class Lane(NamedTuple):
    choose: Callable
    """From a source of chance, and how many the lane has had, the next fault."""
    rest: tuple[float, float]
    waits_for: str | None = None
    """`agents`; `calm` to be over, if its faults can stop all decisions; `brokers` to be in sync as well."""


def _strike(number, targets, seconds, site, _workload):
    were_alive = [site.strike(target, number) for target in targets]
    time.sleep(seconds)
    for target in targets:
        site.heal(target)
    return all(were_alive)


def _fill_disk(target, seconds, site, workload):
    with workload.noting_a_full_disk(target), site.disk_filled(target):
        time.sleep(seconds)
    return True


def _spoil(harm, seconds, site, _workload):
    with site.network.harmed(harm):
        time.sleep(seconds)
    return harm.was_felt


def _set_clock(target, ahead, seconds, site, _workload):
    site.set_clock(target, ahead)
    time.sleep(seconds)
    was_felt = site.follows_its_clock(target)
    site.set_clock(target, 0)
    return was_felt


def _hang(seconds, site, _workload):
    hang, hung = site.folder / "hang", site.folder / "hung"
    hung.write_text("")
    hang.touch()
    time.sleep(seconds)
    hang.unlink()
    return bool(hung.read_text())


def _take_down(host, seconds, site, workload):
    """Its chips are granted afresh before its agent has heard that the jobs on them were given up."""
    was_running = site.strike(host, signal.SIGSTOP)
    for state in ("DOWN", "UP"):
        workload.set_host(AGENTS_LOCATION, host, state)
    time.sleep(seconds)
    site.heal(host)
    return was_running


def _flood(_site, workload):
    workload.flood()
    return True


def _seconds(chance, share_of_long, short=(0.3, 1.5)):
    return chance.uniform(*(LONG if chance.random() < share_of_long else short))


def _of_a_process(kind, target, seconds):
    if kind == "full disk":
        return Fault(kind, (target,), seconds, partial(_fill_disk, target, seconds))
    number = signal.SIGSTOP if kind == "pause" else signal.SIGKILL
    return Fault(kind, (target,), seconds, partial(_strike, number, [target], seconds))


def _of_links(chance, near, others, seconds):
    """Between `near` and one of the others, or all of them."""
    far = chance.choice([others, [chance.choice(others)]])
    out, back = {(near, each) for each in far}, {(each, near) for each in far}
    kind, harm = chance.choice(
        [
            ("cut", Harm(out | back)),
            ("one-way cut", Harm(chance.choice([out, back]))),
            ("slow link", Harm(out | back, delay=chance.uniform(0.1, min(1, seconds)))),
            ("reset link", Harm(out | back, resets=True)),
        ]
    )
    return Fault(kind, (near, *far), seconds, partial(_spoil, harm, seconds))


def _worker(chance, _number, targets=(*WORKERS, "provisioner1", "provisioner2"), share_of_long=0.25):
    return _of_a_process(chance.choice(["kill", "pause"]), chance.choice(targets), _seconds(chance, share_of_long))


def _broker(chance, number):
    if number % 20 == 9:
        return Fault(
            "blackout", BROKERS, _BLACKOUT_SECONDS, partial(_strike, signal.SIGKILL, BROKERS, _BLACKOUT_SECONDS)
        )
    kind = ("kill", "full disk", "pause")[number % 3]
    return _of_a_process(kind, chance.choice(BROKERS), _seconds(chance, 0.4, (1, 4)))


def _kafka_link(chance, _number):
    near = chance.choice([*WORKERS, *BROKERS, CLIENT])
    seconds = min(_seconds(chance, 0.08), _CLIENT_CUT_SECONDS if near == CLIENT else LONG[1])
    return _of_links(chance, near, [each for each in BROKERS if each != near], seconds)


def _client_link(chance, _number):
    return _of_links(chance, CLIENT, REPLICAS, _seconds(chance, 0.1, (1, 3)))


def _agent(chance, number):
    if number % 7 == 6:
        return _given_up_host(chance, number)
    kind = chance.choice(["kill", "pause", "full disk"])
    return _of_a_process(kind, chance.choice(AGENTS), _seconds(chance, 0.2, (0.5, 3)))


def _given_up_host(chance, _number):
    host, seconds = chance.choice(AGENTS), chance.uniform(2, 4)
    return Fault("pause, down and up", (host,), seconds, partial(_take_down, host, seconds))


def _agent_link(chance, _number):
    return _of_links(chance, chance.choice(AGENTS), REPLICAS, _seconds(chance, 0.2, (0.5, 3)))


def _clock(targets, chance, _number):
    target, seconds, way = chance.choice(targets), _seconds(chance, 0.1, (2, 4)), chance.choice([1, -1])
    # Neither a location's time nor a broker's timers go back, so after a jump ahead they stand still for as long.
    is_felt_for_long = target in BROKERS or (target.startswith("provisioner") and way > 0)
    ahead = way * chance.choice([2, 5, 15] if is_felt_for_long else [2, 30, 1800, 86_400])
    kind = "clock ahead" if way > 0 else "clock behind"
    return Fault(kind, (target,), seconds, partial(_set_clock, target, ahead, seconds))


def _other(chance, number):
    seconds = chance.uniform(2, 8)
    return Fault("flood", (), 0, _flood) if number % 2 else Fault("hang", ("driver",), seconds, partial(_hang, seconds))


EVERYTHING = (
    Lane(_worker, (2, 6), "calm"),
    Lane(_broker, (15, 25), "brokers"),
    Lane(_kafka_link, (0.5, 2.5), "calm"),
    Lane(partial(_clock, (*WORKERS, *BROKERS)), (2, 5), "calm"),
    Lane(_client_link, (3, 8)),
    Lane(_other, (15, 30)),
    Lane(_agent, (1, 4), "agents"),
    Lane(_agent_link, (0.5, 3), "agents"),
    Lane(partial(_clock, AGENTS), (4, 10), "agents"),
)
WORKERS_ONLY = (Lane(partial(_worker, share_of_long=0.8), (1, 1)),)
PROVISIONERS_ONLY = (Lane(partial(_worker, targets=("provisioner1", "provisioner2"), share_of_long=1), (1, 1)),)
HOSTS_GIVEN_UP = (Lane(_given_up_host, (2, 4), "agents"),)


def tombstone_seconds(lanes):
    """The least with which Kafka's own replicas stay alike: longer than any broker is away. See divergence.py."""
    return 120 if any(lane.choose in (_broker, _kafka_link) for lane in lanes) else 0
