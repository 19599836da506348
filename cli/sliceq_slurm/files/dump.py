"""What the output of `sacctmgr dump` says of accounts, their users and QOS."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from sliceq.model import limits
from sliceq.model.errors import SliceqError, quoted
from sliceq.model.names import ID_RULE, is_id, is_project
from sliceq.parsing.files import lines_in, read_bytes
from sliceq_slurm.files.conf_lines import MOST_BYTES, Facts, Line, Setting, facts_in, value_of

ROOT = "root"
USUAL_QOS = "normal"
"""Every cluster has it, and gives it to everyone until it is told otherwise."""

_TITLE = re.compile(r"(qos|cluster|parent|account|user)\s*+-\s*+", re.IGNORECASE)
_KEY = re.compile(r"\s*+(\w++)\s*+([+-]?)=\s*+")
# Nothing is escaped, so a quote ends a value only before a colon. One in `gres/gpu:a100=2` or `4:00:00` ends none.
_VALUE = re.compile(
    r"""(?:'(.*?)'|"(.*?)"|((?!['"])(?:(?i:gres)/[\w.-]++:|:(?=[0-9])|[^:#])*+))\s*+(?::[\s:]*+|(?=#)|$)(?:#.*)?"""
)
_SYNONYMS = {
    "share": "fairshare",
    "shares": "fairshare",
    "qoslevel": "qos",
    "maxjobspu": "maxjobs",
    "maxjobsperuser": "maxjobs",
    "maxsubmit": "maxsubmitjobs",
    "maxsubmitjobspu": "maxsubmitjobs",
    "maxsubmitjobsperuser": "maxsubmitjobs",
    "maxtres": "maxtresperjob",
    "maxtrespu": "maxtresperuser",
    "maxwall": "maxwalldurationperjob",
    "maxwallduration": "maxwalldurationperjob",
}
_SHARE_OF_PARENT = ("parent", str(2**31 - 1))


@dataclass
class Association:
    """An account, or a user within one."""

    title: Setting
    line: Line
    parent: "Association | None"
    qos: frozenset[str]
    """Those that it may use."""
    users: list["Association"] = field(default_factory=list)
    children: list["Association"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.title.value

    @property
    def path(self) -> list["Association"]:
        """From itself up to the root."""
        return [self, *self.parent.path] if self.parent else [self]

    @property
    def shares(self) -> int | None:
        """None where it has no share of its own, and uses its parent's."""
        if value_of(self.line, "fairshare").lower() in _SHARE_OF_PARENT:
            return None
        return 1 if value_of(self.line, "fairshare") in ("", "-1") else self.line["fairshare"].whole()

    @property
    def is_project(self) -> bool:
        """Whether jobs are charged to it. Slurm itself puts the user root in the root account."""
        if self.parent is None:
            return any(user.name != ROOT for user in self.users)
        return bool(self.users) or not self.children

    def inherited(self, key: str) -> Line:
        """The nearest line that has this key."""
        return next((each.line for each in self.path if key in each.line), {})


@dataclass
class Dump:
    accounts: dict[str, Association] = field(default_factory=dict)
    """The root first, and each before those below it."""
    qos: dict[str, Line] = field(default_factory=dict)
    """Those that it defines. An older Slurm only names them."""


def read_dump(path: Path, cluster: str) -> Dump:
    dump, facts = Dump(), Facts()
    parent: Association | None = None
    # Descriptions may be in any encoding, and are not read.
    for number, text in enumerate(lines_in(read_bytes(path, MOST_BYTES), "replace"), 1):
        if not (text := text.strip()) or text.startswith("#"):
            continue
        title, line = _statement(text, f"{path}: line {number}", facts)
        kind = title.key.lower()
        if kind == "qos":
            _add_qos(dump, title, line)
        elif kind == "cluster":
            parent = _add_root(dump, title, line, cluster)
        elif parent is None:
            raise title.wrong("comes before the Cluster line; give the whole file that `sacctmgr dump` wrote")
        elif kind == "parent":
            parent = _known(dump, title)
        elif kind == "user":
            parent.users.append(_association(title, line, parent))
        elif title.value != ROOT:
            _add_account(dump, _association(title, line, parent), parent)
    if not dump.accounts:
        raise SliceqError(f"{path}: there is no Cluster line; write it with `sacctmgr dump CLUSTER file=FILE`")
    return dump


def _statement(text: str, place: str, facts: Facts) -> tuple[Setting, Line]:
    """Such as `Account - 'physics':Fairshare=10:QOS='normal,long'`. Slurm keeps names in lower case."""
    if not (start := _TITLE.match(text)):
        form = "a line of `sacctmgr dump`, which starts with QOS, Cluster, Parent, Account or User, and a dash"
        raise SliceqError(f"{place}: {quoted(text)} is not {form}")
    name, position = _value(text, start.end(), place)
    title = Setting(start[1], name.lower(), place, facts)
    line: Line = {}
    if not 0 < len(name) <= limits.SLURM_TEXT_LENGTH:
        raise title.wrong(f"needs a name of 1 to {limits.SLURM_TEXT_LENGTH} characters")
    while position < len(text):
        if not (key := _KEY.match(text, position)):
            raise SliceqError(f"{place}: {quoted(text[position:])} is not Key=Value")
        value, position = _value(text, key.end(), place)
        known = _SYNONYMS.get(key[1].lower(), key[1].lower())
        if known == "qos":  # `QOS+=a,b` is `QOS=+a,+b`, and a line may have several
            value = ",".join([value_of(line, known), *(key[2] + each.strip() for each in value.split(","))])
        line[known] = Setting(key[1], value, place, facts)
        title.count_facts(facts_in({known: line[known]}))
    return title, line


def _value(text: str, position: int, place: str) -> tuple[str, int]:
    if not (match := _VALUE.match(text, position)):
        raise SliceqError(f"{place}: {quoted(text[position:])} has a quote that does not end before a colon")
    return (match[1] or match[2] or match[3] or "").strip(), match.end()


def _known(dump: Dump, title: Setting) -> Association:
    if title.value not in dump.accounts:
        raise title.wrong(f"no earlier line has the account {quoted(title.value)}")
    return dump.accounts[title.value]


def _add_qos(dump: Dump, title: Setting, line: Line) -> None:
    if title.value in dump.qos:
        raise title.wrong(f"{title.value} is given twice; keep one")
    if len(dump.qos) == limits.QUEUES:
        raise title.wrong(f"past the limit of {limits.QUEUES} QOS")
    dump.qos[_qos_name(title.value, title)] = line


def _qos_name(name: str, where: Setting) -> str:
    if not is_id(name):
        raise where.wrong(f"{quoted(name)} cannot be the name of a qos; change it to {ID_RULE}")
    return name


def _add_root(dump: Dump, title: Setting, line: Line, cluster: str) -> Association:
    """The cluster's line has the settings of the root account."""
    if dump.accounts:
        raise title.wrong("is the second cluster; give the dump of only one")
    if cluster and title.value != cluster:
        raise title.wrong(f"this is {quoted(title.value)}, but ClusterName is {quoted(cluster)}; dump that cluster")
    dump.accounts[ROOT] = _association(title._replace(value=ROOT), line, None)
    return dump.accounts[ROOT]


def _add_account(dump: Dump, account: Association, parent: Association) -> None:
    if account.name in dump.accounts:
        raise account.title.wrong(f"{account.name} is at {dump.accounts[account.name].title.place} too; keep one")
    if not is_project(account.name):
        raise account.title.wrong(f"{quoted(account.name)} cannot be the name of a project; change it to {ID_RULE}")
    if len(parent.path) - 1 > limits.GROUP_DEPTH:
        raise account.title.wrong(f"is past the limit of {limits.GROUP_DEPTH} accounts above it")
    dump.accounts[account.name] = account
    parent.children.append(account)


def _association(title: Setting, line: Line, parent: Association | None) -> Association:
    """Plain names replace the parent's QOS, and those with + or - change them."""
    items = [item for item in value_of(line, "qos").lower().split(",") if item.strip("+-")]
    plain = {item for item in items if item[0] not in "+-"}
    added, removed = ({item[1:] for item in items if item[0] == sign} for sign in "+-")
    for name in plain | added:
        _qos_name(name, line["qos"])
    qos = frozenset(plain) or (parent.qos if parent else frozenset({USUAL_QOS}))
    title.count_facts(1 + len(qos))
    return Association(title, line, parent, (qos | added) - removed if added or removed else qos)
