"""Usage: sacctmgr [OPTION]... list|show user|associations [NAME] [format=FIELD,...]"""

from sliceq.model.fleet import EVERY_OTHER_PROJECT
from sliceq_slurm.cluster import Cluster
from sliceq_slurm.errors import unsupported
from sliceq_slurm.listing import print_all
from sliceq_slurm.reading.arguments import Grammar
from sliceq_slurm.showing import accounting

_GRAMMAR = Grammar("associations/s immediate/i noheader/n parsable/p parsable2/P quiet/Q readonly/r verbose/v")
_WIDTHS = {"Cluster": 10, "Account": 10, "User": 10, "DefaultAccount": 10, "Partition": 10, "QOS": 20}


def _accounts(cluster: Cluster, usual: str) -> list[str]:
    """Where any name will do, those that are known."""
    caller = cluster.connection.read("caller")
    in_fleet = cluster.connection.read("fleet")["locations"][cluster.name].get("projects")
    there = {EVERY_OTHER_PROJECT} if in_fleet is None else set(in_fleet)
    own = {EVERY_OTHER_PROJECT} if caller["operator"] else set(caller["projects"])
    return sorted(
        name
        for name in (own | there | {usual}) - {EVERY_OTHER_PROJECT}
        if all(names & {name, EVERY_OTHER_PROJECT} for names in (own, there))
    )


def run(arguments: list[str]) -> None:
    options, words = _GRAMMAR.read(arguments, in_any_order=True)
    verb, kind, *rest = [*words, "", ""]
    if verb.lower() not in ("list", "show") or not kind.lower().startswith(("user", "assoc")):
        raise unsupported(" ".join(words[:2]) or "A prompt", "it only lists your accounts; they are in the fleet file")
    pairs = (word.rpartition("=") for word in rest if word.lower() not in ("", "where", "withassoc"))
    given = {key.lower().removesuffix("s") or "user": value for key, _, value in pairs}
    cluster = Cluster({"clusters": given.pop("cluster", "")})
    columns = accounting.columns_in(given.pop("format", "Cluster,Account,User"), _WIDTHS)
    me, usual = cluster.me(), cluster.connection.parent().split("/")[1]
    if given.keys() - {"user", "name"} or set(cluster.owners(given.values())) - {me}:
        raise unsupported(" ".join(words), "it lists only your own accounts")
    common = {"Cluster": cluster.name, "User": me, "DefaultAccount": usual, "Partition": "", "QOS": "normal,spot"}
    rows = [[(common | {"Account": name})[each.title] for each in columns] for name in _accounts(cluster, usual)]
    print_all(accounting.table(columns, rows, options))
