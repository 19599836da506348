"""Runs inputs in a child process, which the kernel holds to its caps."""

import math
import multiprocessing
import resource
import signal
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import psutil

from sliceq.model.errors import SliceqError

_FORK = multiprocessing.get_context("fork")


class Caps(NamedTuple):
    seconds: int = 10
    """Of CPU, for one input."""
    mebibytes: int = 1024
    """Beyond what the process has at its start."""


class Tally(NamedTuple):
    values: int
    refusals: int
    failures: dict[int, str]
    """By the input's number."""


def run_capped(parse, input_at, count, caps):
    """A child that dies is followed by another, at the next input."""
    at, values, refusals, failures = *(_FORK.RawValue("q", 0) for _ in range(3)), {}
    while at.value < count:
        ours, theirs = _FORK.Pipe(duplex=False)
        child = _FORK.Process(target=_work, args=(parse, input_at, count, caps, at, values, refusals, theirs))
        child.start()
        theirs.close()
        failures.update(_received(ours))
        child.join()
        if child.exitcode:
            is_slow = child.exitcode == -signal.SIGXCPU
            failures[at.value] = f"past the cap of {caps.seconds} s" if is_slow else f"died with {child.exitcode}"
            at.value += 1
    return Tally(values.value, refusals.value, failures)


def _received(pipe):
    with pipe:
        while True:
            try:
                yield pipe.recv()
            except EOFError:
                return


def _limit(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))


def _work(parse, input_at, count, caps, at, values, refusals, pipe):
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_AS, psutil.Process().memory_info().vms + (caps.mebibytes << 20))
    while at.value < count:
        _limit(resource.RLIMIT_CPU, math.ceil(time.process_time()) + caps.seconds)
        text, problem = input_at(at.value), None
        try:
            parse(text)
            values.value += 1
        except SliceqError:
            refusals.value += 1
        except MemoryError:
            problem = f"past the cap of {caps.mebibytes} MiB"
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {str(error)[:100]!a}"
        if problem:
            pipe.send((at.value, problem))
        at.value += 1
