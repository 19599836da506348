"""Who may use a partition or a QOS. A queue knows only projects, so a rule that cannot be put in those closes it."""

from collections import defaultdict

from sliceq.model.names import is_project
from sliceq_slurm.files.conf_lines import Line, is_yes, items_of, limit_of, value_of
from sliceq_slurm.files.dump import ROOT, USUAL_QOS, Association, Dump
from sliceq_slurm.files.omissions import Omissions, Rank
from sliceq_slurm.files.slurm_conf import Partition

_GIVE_ACCOUNTS = "give --accounts, or list who may use it under its `projects`"


class _Closed(Exception):
    def __init__(self, cause: str, instead: str = "to open it, list who may use it under its `projects`") -> None:
        super().__init__(cause)
        self.instead = instead


class Access:
    def __init__(self, dump: Dump | None, omissions: Omissions) -> None:
        self._knows_accounts = dump is not None
        accounts = [each for each in dump.accounts.values() if each.is_project] if dump else []
        self.projects = {each.name: {above.name for above in each.path} for each in accounts}
        """Each with its own account and those above it."""
        self.qos_of = {each.name: _qos_of_project(each, omissions) for each in accounts}
        self.projects_with_qos: dict[str, list[str]] = defaultdict(list)
        for project, names in self.qos_of.items():
            for name in names:
                self.projects_with_qos[name].append(project)

    def projects_of(self, partition: Partition, omissions: Omissions) -> list[str] | None:
        """None if all may use it."""
        remarks: list[str] = []
        try:
            allowed = self._allowed(partition, remarks)
        except _Closed as cause:
            allowed, remarks = [], [f"{cause}, so it is closed to all; {cause.instead}"]
        for text in remarks:
            omissions.about("partition", partition.name)(Rank.HIGH, text)
        return allowed

    def _allowed(self, partition: Partition, remarks: list[str]) -> list[str] | None:
        line = partition.line
        if cause := _why_shut(partition):
            raise _Closed(cause)
        line["partitionname"].count_facts(len(self.projects))
        allowed = self._by_qos(line, self._by_name(line, remarks), remarks)
        if allowed is None and is_yes(line, "hidden"):
            raise _Closed("Hidden")
        if (allowed := self._less_denied(line, allowed)) == []:
            raise _Closed("no project fits its rules")
        return allowed

    def _by_name(self, line: Line, remarks: list[str]) -> list[str] | None:
        accounts, groups = _listed(line, "allowaccounts"), _listed(line, "allowgroups")
        if accounts and groups:
            instead = "all members of the projects in AllowAccounts may use it, so check who has their tokens"
            remarks.append(f"AllowGroups; {instead}")
        elif groups:
            instead = "it is open only to projects that have those groups' names, so check its `projects`"
            remarks.append(f"AllowGroups; {instead}")
        if not (names := accounts or groups):
            return None
        if not self._knows_accounts:
            return list(filter(is_project, names))
        # A group is no account, so it has none below it.
        wanted = set(names)
        return [name for name, path in self.projects.items() if wanted & (path if accounts else {name})]

    def _by_qos(self, line: Line, allowed: list[str] | None, remarks: list[str]) -> list[str] | None:
        named, denied = set(_listed(line, "allowqos")), set(_listed(line, "denyqos"))
        if not (named or denied):
            return allowed
        key = line["allowqos" if named else "denyqos"].key

        def admits(qos: str) -> bool:
            return qos in named if named else qos not in denied

        if not self._knows_accounts:
            if allowed is None and not admits(USUAL_QOS):
                raise _Closed(key, _GIVE_ACCOUNTS)
            whom = "all" if allowed is None else "all that it lists"
            remarks.append(f"{key}, so it is open to {whom}, whatever their QOS; give --accounts to narrow that")
            return allowed
        candidates = list(self.projects) if allowed is None else allowed
        line["partitionname"].count_facts(sum(len(self.qos_of[name]) for name in candidates))
        projects = [name for name in candidates if any(map(admits, self.qos_of[name]))]
        if not all(admits(qos) for name in projects for qos in self.qos_of[name]):
            remarks.append(
                f"{key}; a project that has a fitting qos may use any of its own, so put limits on the queue"
            )
        return allowed if projects == candidates else projects

    def _less_denied(self, line: Line, allowed: list[str] | None) -> list[str] | None:
        """As in Slurm, DenyAccounts does not count beside AllowAccounts."""
        denied = set() if _listed(line, "allowaccounts") else set(_listed(line, "denyaccounts"))
        if not denied:
            return allowed
        if self._knows_accounts:
            return [
                name for name in (self.projects if allowed is None else allowed) if not denied & self.projects[name]
            ]
        if allowed is None:
            raise _Closed("DenyAccounts", _GIVE_ACCOUNTS)
        return [name for name in allowed if name not in denied]


def _listed(line: Line, key: str) -> list[str]:
    """Empty where it is ALL."""
    names = list(dict.fromkeys(each.lower() for each in items_of(line, key)))
    return [] if names == ["all"] and key.startswith("allow") else names


def _why_shut(partition: Partition) -> str | None:
    line = partition.line
    shut = [key for key in ("rootonly", "reqresv") if is_yes(line, key)]
    shut += ["state"] * (value_of(line, "state").lower() not in ("", "up"))
    shut += [key for key in ("maxnodes", "maxcpuspernode") if limit_of(line, key) == 0]
    shut += ["maxtime"] * (partition.max_seconds == 0)
    return f"{line[shut[0]].key}={line[shut[0]].value}" if shut else None


def _qos_of_project(account: Association, omissions: Omissions) -> frozenset[str]:
    """The account's that any of its users has, and any other that all of them have."""
    users = [user for user in account.users if user.name != ROOT or account.parent] or [account]
    own = {user.qos for user in users}
    qos = (account.qos & frozenset().union(*own)) | frozenset.intersection(*own)
    for user in users:
        remark = omissions.about("user", f"{user.name} ({account.name})")
        if qos - user.qos:
            remark(Rank.HIGH, "being kept from a qos that the account has; give them a project of their own")
        if user.qos - qos:
            remark(Rank.HIGH, "a qos that the account lacks; give them a project of their own, and list it there")
    return qos
