"""A plain reading of the constraint language, host by host, to judge the product's by."""

from itertools import permutations
from typing import NamedTuple

from sliceq.model.constraint import And, Attribute, Tags


class Site(NamedTuple):
    rack: str
    block: str
    attributes: dict


def _passes(constraint, host, own_tags, placed, others, sites):
    if isinstance(constraint, Attribute):
        return (sites[host].attributes.get(constraint.name) in constraint.values) == constraint.equal
    if not isinstance(constraint, Tags):
        verdicts = (_passes(child, host, own_tags, placed, others, sites) for child in constraint.children)
        return all(verdicts) if isinstance(constraint, And) else any(verdicts)

    def place(name):
        return name if constraint.scope == "node" else getattr(sites[name], constraint.scope)

    for target in constraint.targets:
        counts_own = target.tag in own_tags and target.namespace != "not-self"
        carriers = [where for where, tag in others if tag == target.tag and target.namespace != "self"]
        carriers += placed if counts_own else []
        count = sum(place(carrier) == place(host) for carrier in carriers)
        if count < constraint.min and not (counts_own and not carriers):
            return False
        if constraint.max is not None and count > constraint.max:
            return False
    return True


def is_valid_gang(constraint, hosts, own_tags, others, sites):
    """Whether some order of the members passes each one's test. `others` are other requests' (host, tag)."""
    return any(
        all(_passes(constraint, host, own_tags, order[:index], others, sites) for index, host in enumerate(order))
        for order in set(permutations(hosts))
    )
