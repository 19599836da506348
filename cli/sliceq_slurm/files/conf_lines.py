"""The syntax that slurm.conf, gres.conf and topology.conf share, and the values of Slurm's settings."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sliceq.model import limits
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.slurm import slurm_seconds
from sliceq.parsing import hostlists
from sliceq.parsing.documents import Invalid
from sliceq.parsing.files import lines_in, read_bytes
from sliceq.parsing.typed_times import NO_LIMIT

_BEFORE_A_COMMENT = re.compile(r"(?:\\.?|[^\\#])*+")
_INCLUDE = re.compile(r"include\s++(?!=)(.+)", re.IGNORECASE)
# `Nodes= State=UP` has an empty list, and `Nodes= a` has not.
_PAIR = re.compile(r'\s*([\w.]+)\s*=(?:(?=\s+[\w.]+=)|\s*(?:"([^"]*)"|(?!")(\S*)))(?=\s|$)')
_NAMES = ("clustername", "partitionname", "switchname", "blockname")
_YES = ("yes", "true", "up", "1")
_LARGEST = 2**32 - 1
_MOST_FILES = 1000
_DEEPEST_INCLUDE = 64
MOST_BYTES = 2 * limits.ADMIN_BYTES
MOST_FACTS = 2**21
_FACT_LENGTH = 64


@dataclass
class Facts:
    """How many a file has, with its lists and defaults written out. A short line can hold very many."""

    count: int = 0


class Setting(NamedTuple):
    key: str
    """As it was written."""
    value: str
    place: str
    facts: Facts

    def wrong(self, problem: str) -> SliceqError:
        return SliceqError(f"{self.place}: {self.key}: {problem}")

    def whole(self) -> int:
        if not re.fullmatch(r"[0-9]+", self.value):
            raise self.wrong(f"{quoted(self.value)} is not a whole number")
        if len(self.value) > len(str(_LARGEST)) or int(self.value) > _LARGEST:
            raise self.wrong(f"{quoted(self.value)} is more than {_LARGEST}, the most that Slurm takes")
        return int(self.value)

    def hosts(self) -> list[str]:
        try:
            hosts = hostlists.expand(self.value)
        except Invalid as error:
            raise self.wrong(error.problem) from None
        self.count_facts(len(hosts))
        return hosts

    def count_facts(self, count: int) -> None:
        self.facts.count += count
        if self.facts.count > MOST_FACTS:
            problem = f"written out for each host or account, the file is past the limit of {MOST_FACTS:,} settings"
            raise self.wrong(f"{problem}; import a part of it at a time")


Line = dict[str, Setting]
"""By key in lower case. The first key says what the line is about."""


def value_of(line: Line, key: str) -> str:
    return line[key].value if key in line else ""


def items_of(line: Line, key: str) -> list[str]:
    return [item.strip() for item in value_of(line, key).split(",") if item.strip()]


def is_yes(line: Line, key: str) -> bool:
    """A word that Slurm would not take is refused, since it may have been meant to close a partition."""
    word = value_of(line, key).lower()
    if word not in (*_YES, "", "no", "false", "down", "0"):
        raise line[key].wrong(f"{quoted(line[key].value)} is neither YES nor NO")
    return word in _YES


def limit_of(line: Line, key: str) -> int | None:
    """None where there is no limit."""
    return None if value_of(line, key).lower() in ("", "-1", *NO_LIMIT) else line[key].whole()


def seconds_of(line: Line, key: str) -> int | None:
    """None where there is no limit. Slurm rounds it up to a minute."""
    text = value_of(line, key)
    if key not in line or text.lower() in (*NO_LIMIT, "none", "-1"):
        return None
    seconds = slurm_seconds(text)
    if seconds is None or seconds > limits.DURATION_SECONDS:
        raise line[key].wrong(f"{quoted(text)} is not a time such as 30, 12:00:00, 2-00:00:00 or UNLIMITED")
    return -(-seconds // 60) * 60


def facts_in(line: Line) -> int:
    """What it says of each of its hosts. A list counts by its items, and a long text by its length."""
    said = (setting for key, setting in line.items() if key != "nodename")
    return sum(1 + each.value.count(",") + (len(each.key) + len(each.value)) // _FACT_LENGTH for each in said)


def _statements(path: Path, data: bytes) -> Iterator[tuple[str, str]]:
    """Each with its place: comments gone, continued lines joined, and escapes undone."""
    parts: list[str] = []
    # Old comments are often in another encoding.
    for number, text in enumerate([*lines_in(data, "replace"), ""], 1):
        text = _BEFORE_A_COMMENT.findall(text)[0].rstrip()
        is_continued = (len(text) - len(text.rstrip("\\"))) % 2 == 1
        parts.append(text[:-1] if is_continued else text)
        if not is_continued:
            if statement := re.sub(r"\\(.)", r"\1", "".join(parts)).strip():
                yield f"{path}: line {number + 1 - len(parts)}", statement
            parts = []


def _line(place: str, statement: str, facts: Facts) -> Line:
    line, position = {}, 0
    while position < len(statement):
        pair = _PAIR.match(statement, position)
        if pair is None:
            raise SliceqError(f"{place}: {quoted(statement[position:].strip())} is not Key=Value")
        setting = line[pair[1].lower()] = Setting(pair[1], pair[2] or pair[3] or "", place, facts)
        if pair[1].lower() in _NAMES and len(setting.value) > limits.SLURM_TEXT_LENGTH:
            raise setting.wrong(f"is past the limit of {limits.SLURM_TEXT_LENGTH} characters")
        position = pair.end()
    return line


def read_lines(path: Path, cluster: str = "") -> list[Line]:
    """With each `Include` in place. In its path, `%c` is the cluster's name."""
    lines: list[Line] = []
    files, size, facts = 0, 0, Facts()

    def read(file: Path, includers: tuple[Path, ...]) -> None:
        nonlocal cluster, files, size
        data = read_bytes(file, limits.ADMIN_BYTES)
        if (size := size + len(data)) > MOST_BYTES:
            raise SliceqError(f"{path}: with all that it includes, it is past the limit of {MOST_BYTES} bytes")
        for place, statement in _statements(file, data):
            if not (include := _INCLUDE.fullmatch(statement)):
                lines.append(_line(place, statement, facts))
                cluster = value_of(lines[-1], "clustername").lower() or cluster
                continue
            # Slurm 22.05 looks beside the file that includes, and its manual says beside slurm.conf.
            wanted, files = include[1][: limits.PATH_LENGTH].replace("%c", cluster), files + 1
            # The last is for files that were copied from the cluster into one folder.
            places = (file.parent / wanted, path.parent / wanted, path.parent / Path(wanted).name)
            included = next(filter(os.path.isfile, places), None)
            if included is None:
                raise SliceqError(f"{place}: there is no file {quoted(wanted)}; copy it beside {path.name}")
            if included.resolve() in includers:
                raise SliceqError(f"{place}: {included} includes itself")
            if files > _MOST_FILES:
                raise SliceqError(f"{place}: past the limit of {_MOST_FILES} included files")
            if len(includers) > _DEEPEST_INCLUDE:
                raise SliceqError(f"{place}: past the limit of {_DEEPEST_INCLUDE} files that include one another")
            read(included, (*includers, included.resolve()))

    read(path, (path.resolve(),))
    return lines
