"""The bodies and queries that real callers send, as plain HTTP."""

import httpx
import pytest
from google.cloud import tpu_v2

from tests.support.builders import location, pool

V4 = {"acceleratorType": "v4-8"}


@pytest.fixture(scope="module", params=["v2", "v2alpha1"])
def http(request, system):
    at = system.add_location(location({"v4": pool(64, 4)}, reservations={"r": {"project": "vision", "hosts": "h1"}}))
    base = f"{system.url}/{request.param}/projects/vision/locations/{at.location}/"
    with httpx.Client(base_url=base, timeout=30) as client:
        yield client


def body(node=V4, **more):
    return {"tpu": {"nodeSpec": [{"node": node}]}, **more}


def created(http, id_, sent):
    response = http.post("queuedResources", params={"queuedResourceId": id_}, json=sent)
    assert response.status_code == 200, response.text
    return http.get(f"queuedResources/{id_}").json()


def test_key_styles_mix_and_map_keys_keep_theirs(http):
    node = {
        "accelerator_type": "v4-8",
        "network_config": {"enable_external_ips": True},
        "serviceAccount": {"email": "a@b", "scope": "one"},
        "metadata": {"startup_script": "x"},
    }
    (spec,) = created(http, "mixed", {"tpu": {"node_spec": {"node_id": "n", "node": node}}})["tpu"]["nodeSpec"]
    assert spec["node"] == {
        "acceleratorType": "v4-8",
        "networkConfig": {"enableExternalIps": True},
        "serviceAccount": {"email": "a@b", "scope": ["one"]},
        "metadata": {"startup_script": "x"},
    }


def test_terraform_gets_back_what_it_sent(http):
    node = {**V4, "runtimeVersion": "r", "description": "d", "networkConfig": {"network": "n", "subnetwork": "s"}}
    specs = [{"parent": "projects/123456/locations/z", "nodeId": "tf-node", "node": node}]
    got = created(http, "tf", {"name": "tf", "tpu": {"nodeSpec": specs}})
    assert (got["tpu"]["nodeSpec"], got["name"].split("/")[-2:]) == (specs, ["queuedResources", "tf"])


def test_terraform_gets_back_no_node_id_that_it_did_not_send(http):
    specs = [{"parent": "projects/123456/locations/z", "node": {**V4, "runtimeVersion": "r"}}]
    assert created(http, "unnamed", {"name": "unnamed", "tpu": {"nodeSpec": specs}})["tpu"]["nodeSpec"] == specs
    refused = http.delete("queuedResources/unnamed")
    assert (refused.status_code, "release it first" in refused.text) == (400, True)
    http.delete("nodes/unnamed").raise_for_status()
    assert http.delete("queuedResources/unnamed").json()["done"]


def test_a_whole_node_may_be_sent_back_with_one_field_changed_but_not_its_scheduling(http):
    created(http, "patched", body({**V4, "metadata": {"sliceq-priority": "3", "old": "1"}}))
    node = http.get("nodes/patched").json()
    node["metadata"] = {"sliceq-priority": "3", "ssh-keys": "k"}
    assert http.patch("nodes/patched?updateMask=metadata", json=node).json()["done"]
    assert http.get("nodes/patched").json() == node
    refused = http.patch("nodes/patched?updateMask=metadata", json={"metadata": {"sliceq-priority": "9"}})
    assert refused.json()["error"]["message"].startswith("node.metadata.sliceq-priority: is read when")


@pytest.mark.parametrize(
    ("id_", "sent", "tier"),
    [
        ("beside", {"spot": {}, "provisioningModel": "STANDARD"}, {"spot": {}}),
        ("alone", {"provisioningModel": "SPOT"}, {"spot": {}}),
        ("plain", {"guaranteed": {}, "provisioningModel": "STANDARD"}, {"guaranteed": {}}),
    ],
)
def test_a_provisioning_model_may_stand_beside_a_tier(http, id_, sent, tier):
    got = created(http, id_, body(**sent))
    assert {key: got[key] for key in ("spot", "bestEffort", "guaranteed") if key in got} == tier


def test_a_reserved_request_shows_as_one_in_either_version(http):
    got = created(http, "reserved", body(guaranteed={"reserved": True}))
    if "/v2/" in str(http.base_url):
        assert (got["guaranteed"], got["reservationName"].endswith("/reservations/-")) == ({}, True)
    else:
        assert got["guaranteed"] == {"reserved": True}


def test_fields_that_exist_only_in_json_take_effect_and_stay_out_of_operations(system, http):
    node = {**V4, "bootDiskConfig": {"diskSizeGb": "100"}, "networkConfig": {}, "networkConfigs": [{"network": "n"}]}
    sent = body(node, runDuration={"maxRunDuration": "600s"}, scheduling={"priority": 3})
    operation = http.post(
        "queuedResources?queuedResourceId=flex&alt=json&$.xgafv=2&prettyPrint=false", json=sent
    ).json()
    assert operation["response"].keys() == {"@type", "name", "createTime", "tpu", "state"}
    ours = system.client(None).get(operation["response"]["name"])
    assert (ours.priority, ours.ends_at is not None) == (3, True)
    got = http.get("queuedResources/flex").json()
    assert (got["runDuration"], got["tpu"]["nodeSpec"][0]["node"]) == (sent["runDuration"], node)
    assert http.delete("queuedResources/flex?force=True").json()["done"]


def test_a_body_with_every_default_written_out_is_taken(http):
    message = tpu_v2.QueuedResource(
        tpu={"node_spec": [{"node": {"accelerator_config": {"type_": 7, "topology": "2x2x2"}}}]}
    )
    response = http.post("queuedResources?queued_resource_id=full", content=tpu_v2.QueuedResource.to_json(message))
    assert response.status_code == 200, response.text
    assert http.get("nodes/full").json()["acceleratorType"] == "v4-16"


def test_a_retry_gets_the_first_operation_even_with_no_id_or_once_the_node_is_gone(http):
    first, again = (http.post("queuedResources?requestId=r1", json=body()).json() for _ in range(2))
    assert first == again
    node = f"nodes/{first['response']['tpu']['nodeSpec'][0]['nodeId']}"
    first, again = (http.delete(f"{node}?requestId=r2").json() for _ in range(2))
    assert (first["response"], again) == ({"@type": "type.googleapis.com/google.protobuf.Empty"}, first)
    assert http.delete(node).status_code == 404


@pytest.mark.parametrize(
    ("route", "sent", "status", "words"),
    [
        ("POST queuedResources", None, 400, "queuedResource: the body is null or empty"),
        ("POST queuedResources", body(sport={}), 400, "queuedResource.sport: unknown key"),
        ("POST queuedResources", body({**V4, "description": 5}), 400, "node.description: must be text"),
        ("POST queuedResources", body({**V4, "description": "x" * 513}), 400, "node.description: is past"),
        ("POST queuedResources", body({**V4, "dataDisks": [{"mode": "X"}]}), 400, "dataDisks[0].mode: must be one of"),
        ("POST queuedResources", body({**V4, "metadata": {"k": "x" * 300_000}}), 400, "size limit of 256 KiB"),
        ("POST queuedResources", body({"acceleratorConfig": {"type": "V4", "topology": "4x4"}}), 400, "topology"),
        ("POST queuedResources?queuedResourceId=a b", body(), 400, "queuedResourceId"),
        ("DELETE queuedResources/a?force=maybe", None, 400, "force: must be true or false"),
        ("DELETE queuedResources/a?forse=true", None, 400, "did you mean 'force'"),
        ("POST queuedResources/missing:reset", {}, 404, "was not found"),
        ("GET nodes?pageToken=x", None, 400, "pageToken"),
        ("GET operations?filter=done", None, 400, "filter"),
        ("GET queuedResources/a:getMaintenanceInfo", None, 501, "GetMaintenanceInfo"),
        ("PATCH nodes/a", {"labels": {}}, 400, "updateMask: is required"),
        ("PATCH nodes/a?updateMask=acceleratorType", V4, 400, "'acceleratorType' cannot be changed; name some of"),
        ("PATCH nodes/a?updateMask=description", {"description": 5}, 400, "node.description: must be text"),
        ("PATCH nodes/a?updateMask=labels", {"labels": {"k": 5}}, 400, "node.labels: must be"),
        ("PATCH nodes/a?updateMask=labels", None, 400, "node: the body is null or empty"),
        ("POST nodes", {}, 501, "CreateNode"),
    ],
)
def test_bad_input_gets_googles_error_body_naming_the_field(http, route, sent, status, words):
    response = http.request(*route.split(" ", 1), json=sent)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["details"][0]["reason"]) == (status, status, error["status"])
    assert words in error["message"]
    assert error.keys() == {"code", "message", "status", "details"}
    if field := error["details"][0]["metadata"].get("field"):
        (violation,) = error["details"][1]["fieldViolations"]
        assert (violation["field"], f"{field}: {violation['description']}") == (field, error["message"])
