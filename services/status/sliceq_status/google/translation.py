"""A resource as Google's QueuedResource and Nodes. Whoever may not see its details gets name, size and state."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import msgspec

from sliceq.api.views import google_state, node_updates_json
from sliceq.model.accelerators import type_name, workers_on_host
from sliceq.model.causes import is_preemption
from sliceq.model.lifecycle import State
from sliceq.model.names import Parent, split_name
from sliceq.model.resource import Node, Resource, Spec, Tier
from sliceq.model.times import to_rfc3339
from sliceq.parsing.request_ids import JsonObject
from sliceq_status.access.redaction import public_google_state
from sliceq_status.google.commands import updated_template
from sliceq_status.google.messages import Version
from sliceq_status.google.node_fields import readable_node
from sliceq_status.google.offerings import accelerator_configs
from sliceq_status.google.paging import REPLY_BYTES
from sliceq_status.http.error_details import status_json

_WORKER_PORT = 8470
_API_VERSIONS = {Version.V2: "V2", Version.ALPHA: "V2_ALPHA1"}
_ECHOED = ("reservationName", "provisioningModel", "runDuration", "resources", "scheduling")


class _Asked(NamedTuple):
    """What was stored. It is shared between calls: never change it."""

    document: JsonObject
    node_specs: list[JsonObject]
    """One for each node."""


@lru_cache(maxsize=32)  # a page of nodes asks for the same one again and again
def _expand(stored: bytes) -> _Asked:
    document = msgspec.json.decode(stored)
    node_specs = []
    for spec in document["tpu"]["nodeSpec"]:
        several = spec.get("multiNodeParams") or spec.get("multisliceParams")
        is_named = bool(several or spec.get("nodeId"))
        each = {"parent": spec.get("parent"), "node": readable_node(spec["node"]), "isNamed": is_named}
        node_specs += [each] * (several["nodeCount"] if several else 1)
    return _Asked(document, node_specs)


def parent_of(resource: Resource) -> Parent:
    return Parent(*split_name(resource.name)[:2])


def template_of(resource: Resource, index: int) -> JsonObject:
    """As it was asked for."""
    template: JsonObject = _expand(bytes(resource.queued_resource)).node_specs[index]["node"]
    return template


def _size(resource: Resource, node: Node) -> JsonObject:
    return {"acceleratorType": type_name(resource.spec.pool, node.chips)}


def queued_resource(resource: Resource, version: Version, *, details: bool) -> JsonObject:
    parent = str(parent_of(resource))
    specs: list[JsonObject] = [
        {"parent": parent, "nodeId": node.id, "node": _size(resource, node)} for node in resource.spec.nodes
    ]
    outline = {"name": resource.name, "tpu": {"nodeSpec": specs}, "state": _state(resource, details)}
    if not details:
        return outline
    asked = _expand(bytes(resource.queued_resource))
    _add_templates(specs, asked.node_specs[: len(specs)])
    for spec, each in zip(specs, resource.spec.nodes, strict=True) if _may_differ(resource.spec) else ():
        spec["node"] = _of_another_type(spec["node"]) | _size(resource, each)
    echoed = [key for key in _ECHOED if key != "reservationName" or resource.spec.tier is Tier.RESERVED]
    return {
        **outline,
        "createTime": to_rfc3339(resource.spec.arrival),
        **{key: asked.document[key] for key in echoed if asked.document.get(key)},
        **_tier(resource, asked.document, version),
        **_queueing_policy(resource.spec, asked.document),
    }


def _may_differ(spec: Spec) -> bool:
    """Whether its nodes may be of another type than their templates say."""
    return bool(spec.alternatives) or spec.is_resized


def _of_another_type(template: JsonObject) -> JsonObject:
    """Without the shape of the type that was asked for first."""
    return {key: value for key, value in template.items() if key != "acceleratorConfig"}


def deleted_resource(name: str) -> JsonObject:
    return {"name": name, "state": {"state": State.DELETING, "deletingData": {}}}


def _add_templates(specs: list[JsonObject], asked: list[JsonObject]) -> None:
    """Copies of a large template could outgrow any reply, so past the limit a node has only its size."""
    length = 0
    for spec, given in zip(specs, asked, strict=True):
        length += len(msgspec.json.encode(given))
        if length > REPLY_BYTES:
            return
        spec.update(parent=given["parent"] or spec["parent"], node={**spec["node"], **given["node"]})
        # Terraform, which always gives a parent, replaces a resource that comes back with an id that it did not send.
        if given["parent"] and not given["isNamed"]:
            del spec["nodeId"]


def _state(resource: Resource, details: bool) -> JsonObject:
    state = google_state(resource) if details else public_google_state(resource)
    if details and resource.state is State.FAILED and resource.error:
        state["failedData"] = {"error": status_json(resource.error, resource.reason, resource.cause)}
    if resource.state is not State.WAITING_FOR_RESOURCES:
        state.setdefault(f"{resource.state.lower()}Data", {})
    return state


def _tier(resource: Resource, document: JsonObject, version: Version) -> JsonObject:
    """The tier in which it is served, however that was asked for. Google's types hold only one."""
    spec = resource.spec
    if spec.tier is Tier.SPOT:
        best_effort = version is Version.ALPHA and "bestEffort" in document and "spot" not in document
        return {"bestEffort" if best_effort else "spot": {}}
    tier: JsonObject = {}
    if "guaranteed" in document:
        in_version = (
            ("minDuration", "reserved") if version is Version.ALPHA and spec.tier is Tier.RESERVED else ("minDuration",)
        )
        tier["guaranteed"] = {key: value for key in in_version if (value := document["guaranteed"].get(key))}
    if spec.tier is Tier.RESERVED and not (document.get("reservationName") or "reserved" in tier.get("guaranteed", ())):
        tier["reservationName"] = f"{parent_of(resource)}/reservations/{spec.reservation or '-'}"
    return tier


def _queueing_policy(spec: Spec, document: JsonObject) -> JsonObject:
    """Durations come back as times."""
    policy: JsonObject = document.get("queueingPolicy", {})
    if "validAfterDuration" in policy and spec.valid_after is not None:
        policy = {"validAfterTime": to_rfc3339(spec.valid_after)}
    if "validUntilDuration" in policy and spec.valid_until is not None:
        policy = {"validUntilTime": to_rfc3339(spec.valid_until)}
    return {"queueingPolicy": policy} if policy else {}


def _node_state(resource: Resource) -> str:
    if resource.state is State.PROVISIONING:
        return "CREATING"
    if resource.state is State.ACTIVE:
        return "RESTARTING" if resource.is_resetting else "READY"
    return "PREEMPTED" if is_preemption(resource.reason, resource.cause) else "DELETING"


def node(resource: Resource, index: int, version: Version, *, details: bool) -> JsonObject:
    """Of a resource that holds chips."""
    spec, state = resource.spec, _node_state(resource)
    this = spec.nodes[index]
    outline = {
        "name": f"{parent_of(resource)}/nodes/{this.id}",
        **_size(resource, this),
        "state": state,
        "queuedResource": resource.name,
        "apiVersion": _API_VERSIONS[version],  # gcloud hides a node without one
    }
    if not details:
        return outline
    configs = accelerator_configs(spec.pool, int(this.chips))
    template = updated_template(template_of(resource, index), node_updates_json(resource).get(this.id, {}))
    began = next(step.time for step in reversed(resource.history) if step.state is State.PROVISIONING)
    identity = hashlib.blake2b(f"{resource.uid}/{resource.attempt}/{index}".encode(), digest_size=7)
    return {
        **({"acceleratorConfig": configs[0]} if configs else {}),
        **(_of_another_type(template) if _may_differ(spec) else template),
        **outline,
        "id": str(int(identity.hexdigest(), 16)),
        "createTime": to_rfc3339(began),
        "networkEndpoints": _endpoints(resource, this),
        **({"health": "HEALTHY"} if state == "READY" else {}),
        **({"multisliceNode": True} if len(spec.nodes) > 1 else {}),
        **({"schedulingConfig": _spot(template)} if spec.tier is Tier.SPOT else {}),
    }


def _spot(template: JsonObject) -> JsonObject:
    config: JsonObject = template.get("schedulingConfig", {})
    return config if config.get("preemptible") else {**config, "spot": True}


def _endpoints(resource: Resource, this: Node) -> list[JsonObject]:
    return [
        {"ipAddress": member.host, "port": _WORKER_PORT, "accessConfig": {"externalIp": member.host}}
        for member in resource.placement
        if member.node == this.id
        for _ in range(workers_on_host(resource.spec.pool, this.chips, len(member.chips)))
    ]
