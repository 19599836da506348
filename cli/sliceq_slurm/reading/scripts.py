"""A batch script, and its #SBATCH lines."""

import re
from collections.abc import Iterator

from sliceq_slurm.errors import BadOption, Failure, unsupported
from sliceq_slurm.reading.arguments import Options
from sliceq_slurm.reading.job_options import SBATCH

_PIECE = re.compile(r"""\\(.)|"([^"]*)"|'([^']*)'|([^\s"'\\#]+)|(\s+)|(#.*)|(.)""")


def checked(content: bytes) -> str:
    if not content.strip():
        raise Failure("Batch script is empty!")
    if not content.startswith(b"#!"):
        raise Failure(
            "This does not look like a batch script.  The first\n"
            "line must start with #! followed by the path to an interpreter.\nFor instance: #!/bin/sh"
        )
    if b"\0" in content:
        raise Failure("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
    if b"\r\n" in content:
        raise Failure("Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n).")
    try:
        return content.decode()
    except UnicodeError:
        raise Failure("Batch script is not UTF-8 text; convert it, for example with iconv") from None


def _words(line: str) -> Iterator[str]:
    """Unlike in a shell, a # starts a comment even within a word."""
    word: list[str] = []
    for match in _PIECE.finditer(f"{line} "):
        *parts, space, comment, stray = match.groups()
        if stray:
            raise BadOption(f"Unmatched `{stray}` in [{line}]")
        if space or comment:
            yield from ["".join(word)] if word else []
            word = []
        else:
            word.append("".join(filter(None, parts)))


def directives(script: str, ignore_pbs: bool = False) -> Options:
    """Those before its first command."""
    words: list[str] = []
    others = []
    for line in script.split("\n"):
        if line.startswith("#SBATCH"):
            words += _words(line.removeprefix("#SBATCH"))
        elif line.strip() and not line.lstrip().startswith("#"):
            break
        elif line.startswith(("#PBS ", "#BSUB ")):
            others.append(line.split()[0])
    options, rest = SBATCH.read(words)
    if rest and rest[0].lower() in ("hetjob", "packjob"):
        raise unsupported(f"#SBATCH {rest[0]}", "a job is of one pool and size")
    if rest:
        raise BadOption(f"Invalid directive found in batch script: {rest[0]}")
    if others and not (ignore_pbs or "ignore-pbs" in options):
        raise unsupported(others[0], "write those lines as #SBATCH, or give --ignore-pbs")
    return options
