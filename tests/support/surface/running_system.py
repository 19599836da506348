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
from tests.support.builders import location, pool, verb
from tests.support.surface.json_schemas import as_input, as_output

_LOCATION, _SECOND_LOCATION = "surface", "surface-2"
_INTERNAL_FIELDS = {
    "sliceq.state-changed.v1": {"driver", "spec"},
    "sliceq.array-created.v1": {"spec"},
    "sliceq.fleet-applied.v1": {"format"},
}
"""Consumers are told to ignore these, although the docs use the same words for other things."""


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
    """Brings about every public event of the first release with each of its fields, and a sample of every metric."""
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


def exercise_jobs_and_sharing(url):
    """The same for what the second release added."""
    with Client(url, project="vision", location=_SECOND_LOCATION, owner="ada", retry_seconds=60) as client:
        pools = {
            "gpu": pool(3),
            "big": pool(racks={"r": {"hosts": "b1"}}),
            "run": pool(racks={"r": {"hosts": "a1"}}, driver={"kind": "agent"}),
        }
        projects = {"vision": {"quota": {"gpu": 8}}}
        client.apply_fleet({"locations": {_SECOND_LOCATION: location(pools, projects=projects)}})
        client.create("within", "gpu-8", max_run=3600, resumable=True)
        client.create("borrower", "gpu-8", borrow=True)
        client.create("either", "gpu-8", alternatives=["big-8"])
        client.update("within", priority=1, extend=60, paused=True)
        client.checkpoint("within")
        client.submit(verb("updateNode", "within", at=_SECOND_LOCATION, nodeId="within", node={"description": "new"}))
        client.submit({"setHost": {"location": _SECOND_LOCATION, "host": "h3", "state": "DRAINING", "chips": [0]}})
        client.release("within")
        client.submit({"setHost": {"location": _SECOND_LOCATION, "host": "b1", "state": "DOWN", "cause": "ECC"}})
        client.submit_job("tasks", "run-1", ["true"], array=range(2))
        client.release("tasks")


def events(kafka, prefix):
    """The fields of each type, after the exercises."""
    surface, sources = {}, [f"/locations/{name}" for name in (_LOCATION, _SECOND_LOCATION)]
    for event in read_events(kafka, prefix):
        if event["source"] in sources:
            fields = surface.setdefault(event["type"], {})
            fields["envelope"] = sorted({*fields.get("envelope", ()), *event})
            public = event["data"].keys() - _INTERNAL_FIELDS.get(event["type"], set())
            fields["data"] = sorted({*fields.get("data", ()), *public})
    return surface


def metrics(urls):
    """Of each service, after the exercises. Python's own are left out."""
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
