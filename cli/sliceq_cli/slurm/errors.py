"""Slurm's commands say `NAME: error: …`, and exit with 255 for an option that they cannot read."""

from sliceq import SliceqError


class Failure(SliceqError):
    status = 1


class BadOption(Failure):
    status = 255


def unsupported(option: str, why: str) -> Failure:
    return Failure(f"{option} is not supported by sliceq: {why}")
