"""A request after one of its nodes is updated."""

from msgspec.structs import asdict, replace

from sliceq.model.events import NodeUpdated
from sliceq.model.resource import NodeFields, Resource


def with_node_updated(resource: Resource, fact: NodeUpdated) -> Resource:
    spec, updates = resource.spec, resource.node_updates or {}
    given = {field: value for field, value in asdict(fact.fields).items() if value is not None}
    if fact.fields.labels is not None and spec.tags and fact.node == spec.nodes[0].id:
        spec = replace(spec, labels=tuple(sorted(fact.fields.labels)))
    fields = replace(updates.get(fact.node, NodeFields()), **given)
    return replace(resource, spec=spec, node_updates={**updates, fact.node: fields})
