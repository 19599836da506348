"""Slurm's commands say `NAME: error: …`, and exit with 255 for an option that they cannot read."""

import sys
from pathlib import Path

from sliceq import SliceqError


def say(text: str) -> None:
    print(f"{Path(sys.argv[0]).name}: {text}", file=sys.stderr, flush=True)


class Failure(SliceqError):
    status = 1


class BadOption(Failure):
    status = 255


def unsupported(option: str, why: str) -> Failure:
    return Failure(f"{option} is not supported by sliceq: {why}")
