"""What a running system offers: routes, gRPC methods, topics, events and metrics."""

import contextlib

import grpc
import httpx
from confluent_kafka.admin import AdminClient
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.parser import text_string_to_metric_families

from sliceq import Client, Refused
from tests.chaos.history import QUIET, read_events
from tests.support.builders import location, pool
from tests.support.surface.json_schemas import as_input, as_output

_LOCATION = "surface"
_PUBLIC_EVENTS = ("state-changed", "deleted", "acknowledged", "refused", "fleet-applied", "host-changed")
_INTERNAL_FIELDS = {"driver", "lostChipMillis", "receipt", "spec"}
"""Consumers are told to ignore these, and the other types."""


def routes(url):
    document = httpx.get(f"{url}/openapi.json", timeout=60).raise_for_status().json()
    return {
        f"{method.upper()} {path}": _operation(operation, document)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }


def _operation(operation, document):
    surface = {"operation id": operation["operationId"]}
    for parameter in operation.get("parameters", ()):
        required = {"required": True} if parameter.get("required") else {}
        surface[f"{parameter['in']} {parameter['name']}"] = as_input(parameter["schema"], document) | required
    if body := operation.get("requestBody"):
        surface["body"] = {"required": True} if body.get("required") else {}
        surface["body"] |= {kind: as_input(each["schema"], document) for kind, each in body["content"].items()}
    for status, response in operation["responses"].items():
        for kind, each in response.get("content", {}).items():
            surface[f"{status} {kind}"] = as_output(each.get("schema", {}), document)
    return surface


def grpc_methods(address):
    with grpc.insecure_channel(address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        descriptors = DescriptorPool(database)
        return {
            service: {
                method.name: f"{method.input_type.name} -> {method.output_type.name}"
                for method in descriptors.FindServiceByName(service).methods
            }
            for service in database.get_services()
        }


def topics(kafka, prefix):
    names = AdminClient({"bootstrap.servers": kafka, **QUIET}).list_topics(timeout=60).topics
    return {"topics": sorted(name.removeprefix(f"{prefix}.") for name in names if name.startswith(f"{prefix}."))}


def exercise(url):
    """Brings about every public event with each of its fields, and a sample of every metric."""
    with Client(url, project="vision", location=_LOCATION, owner="ada", retry_seconds=60) as client:
        failing = {"kind": "simulated", "startSeconds": 0, "stopSeconds": 0, "failureRate": 1}
        pools = {"gpu": pool(2, noticeSeconds=0.1), "bad": pool(racks={"r": {"hosts": "b1"}}, driver=failing)}
        client.apply_fleet({"locations": {_LOCATION: location(pools)}})
        client.create("retried", "bad-8")
        client.wait("retried", "WAITING_FOR_RESOURCES")
        client.release("retried")
        client.create("spot", "gpu-16", tier="spot", max_run=3600)
        for _ in range(2):
            client.create("urgent", "gpu-16", request_id="surface")
        client.wait("urgent")
        client.create("too-large", "gpu-64")
        client.delete("too-large")
        client.create("waiting", "gpu-8")
        client.set_host("h1", "DRAINING", reason="fans")
        with contextlib.suppress(Refused):
            client.delete("urgent")


def events(kafka, prefix):
    """The fields of each type, after `exercise`."""
    surface = {f"sliceq.{name}.v1": {} for name in _PUBLIC_EVENTS}
    for event in read_events(kafka, prefix):
        if event["source"] == f"/locations/{_LOCATION}" and event["type"] in surface:
            fields = surface[event["type"]]
            fields["envelope"] = sorted({*fields.get("envelope", ()), *event})
            fields["data"] = sorted({*fields.get("data", ()), *event["data"]} - _INTERNAL_FIELDS)
    return surface


def metrics(urls):
    """Of each service, after `exercise`. Python's own are left out."""
    return {
        service: {
            family.name: {"type": family.type, "labels": sorted({name for s in family.samples for name in s.labels})}
            for family in text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=60).text)
            if family.name.startswith("sliceq_") and not family.name.endswith("_created") and _is_used(family)
        }
        for service, url in urls.items()
    }


def _is_used(family):
    """A service also exports, empty, the metrics of shared code that it never runs."""
    return any(sample.value or family.type != "histogram" for sample in family.samples)
