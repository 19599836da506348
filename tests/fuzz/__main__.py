"""Fuzzes the parsers, and exits 1 if any input gives neither a value nor sliceq's own error."""

import argparse
import random
import sys
from functools import partial

from tests.fuzz.caps import Caps, run_capped
from tests.fuzz.hard import HARD
from tests.fuzz.inputs import mutated
from tests.fuzz.targets import TARGETS


def input_at(seed, name, hard, longest, number):
    """The hard ones come first."""
    target = TARGETS[name]
    if number < len(hard):
        return hard[number]()
    return mutated(random.Random(f"{seed} {name} {number}"), target.samples, min(longest, target.longest))


def _first_of_each_kind(failures):
    """Each that met a cap is of its own kind."""
    kinds = {}
    for number, problem in failures.items():
        kinds.setdefault(problem.partition(": ")[0] if ": " in problem else number, (number, problem))
    return kinds.values()


parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", default=[*TARGETS], help=f"any of {', '.join(TARGETS)}")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--rounds", type=int, default=1, help="each gives a target some hundreds of inputs")
parser.add_argument("--quick", action="store_true", help="leave out the inputs that rightly take seconds")
parser.add_argument("--seconds", type=int, default=Caps().seconds, help="of CPU, for one input")
parser.add_argument("--show", type=int, metavar="NUMBER", help="print that input, and run nothing")
flags = parser.parse_args()

has_failed = False
for name in flags.targets:
    hard = [] if flags.quick and name == "slurm.conf" else [*HARD.get(name, {}).values()]
    inputs = partial(input_at, flags.seed, name, hard, 4096 if flags.quick else sys.maxsize)
    if flags.show is not None:
        sys.stdout.buffer.write(inputs(flags.show).encode(errors="surrogateescape"))
        continue
    tally = run_capped(
        TARGETS[name].parse, inputs, len(hard) + TARGETS[name].inputs * flags.rounds, Caps(flags.seconds)
    )
    print(f"{name}: {tally.values:,} values, {tally.refusals:,} refusals, {len(tally.failures):,} failures", flush=True)
    for number, problem in _first_of_each_kind(tally.failures):
        text = inputs(number)
        print(
            f"  input {number}: {problem}\n    {len(text):,} characters: {text[:150]!a} ... {text[-50:]!a}", flush=True
        )
    has_failed |= bool(tally.failures)
sys.exit(has_failed)
