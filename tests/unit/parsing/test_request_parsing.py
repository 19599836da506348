import copy
import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sliceq.log.kafka.cluster import Topic
from sliceq.log.storage import formats
from sliceq.parsing import records
from sliceq.parsing.documents import Invalid
from sliceq.parsing.records import Channel
from sliceq.parsing.schemas import MODELS, json_schema
from sliceq_admission.admit import Published, admit
from tests.support.builders import create, location, node_specs, verb
from tests.support.examples import scaled

ROOT = Path(__file__).parents[3]


def parse(record):
    record = json.dumps(record).encode() if isinstance(record, dict) else record
    (command,) = records.to_commands(records.load(record, Channel.REQUESTS), Channel.REQUESTS, 1000)
    return command


def spec_of(**body):
    return parse(create("a", body=body)).spec


def with_node(**node):
    return {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "gpu-8", **node}}]}}


def with_node_spec(**node_spec):
    return {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "gpu-8"}, **node_spec}]}}


def test_either_key_style_a_bare_node_spec_and_nulls_mean_the_same():
    plain = create("a", request_id="r", max_run=90.5)
    loose = {
        "owner": None,
        "create": {
            "parent": plain["create"]["parent"],
            "queued_resource_id": "a",
            "request_id": "r",
            "queued_resource": {
                "name": "a",
                "spot": None,
                "tpu": {"node_spec": {"node": {"accelerator_type": "gpu-8"}}},
                "runDuration": {"max_run_duration": {"seconds": "90", "nanos": 500_000_000}},
            },
        },
    }
    assert parse(loose) == parse(plain)


def test_a_node_is_echoed_with_its_unknown_keys_and_the_case_of_its_maps():
    node = {"labels": {"cost_center": "7"}, "networkConfig": {"enable_external_ips": True}, "x": [1, None]}
    echoed = json.loads(bytes(parse(create("a", body=with_node(**node))).queued_resource))
    assert echoed == with_node(**node)


@pytest.mark.parametrize(
    ("body", "ids"),
    [
        ({}, ["a"]),
        (with_node_spec(nodeId="n"), ["n"]),
        (node_specs("gpu-1", "gpu-2"), ["a-0", "a-1"]),
        (with_node_spec(multiNodeParams={"nodeCount": 2}), ["a-0", "a-1"]),
        (with_node_spec(multisliceParams={"nodeCount": "2", "nodeIdPrefix": "p"}), ["p-0", "p-1"]),
    ],
)
def test_nodes_are_named_after_the_request_unless_told(body, ids):
    assert [node.id for node in spec_of(**body).nodes] == ids


@pytest.mark.parametrize(
    ("body", "tier"),
    [
        ({}, "on-demand"),
        ({"guaranteed": {}, "provisioningModel": "STANDARD"}, "on-demand"),
        ({"spot": {}, "provisioningModel": "STANDARD"}, "spot"),
        ({"bestEffort": {}}, "spot"),
        ({"provisioningModel": "SPOT"}, "spot"),
        ({"guaranteed": {}, **with_node(schedulingConfig={"preemptible": True})}, "spot"),
        (with_node(schedulingConfig={"spot": True}), "spot"),
        (with_node(schedulingConfig={"spot": False}), "on-demand"),
        ({"guaranteed": {"reserved": True}}, "reserved"),
        ({"spot": {}, **with_node(schedulingConfig={"reserved": True})}, "reserved"),
        ({"reservationName": "projects/p/locations/l/reservations/-"}, "reserved"),
    ],
)
def test_every_spelling_of_a_tier_is_understood(body, tier):
    assert spec_of(**body).tier == tier


def test_metadata_stands_in_for_scheduling():
    metadata = {"sliceq-priority": "7", "sliceq-requeue": "True", "sliceq-tags": "b, a"}
    spec = spec_of(**with_node(metadata=metadata))
    assert (spec.priority, spec.requeue, spec.tags) == (7, True, ("a", "b"))
    assert spec_of(**with_node(metadata=metadata), scheduling={"priority": 0}).priority == 0


def test_an_accelerator_config_counts_chips():
    spec = spec_of(tpu={"nodeSpec": {"node": {"acceleratorConfig": {"type": 7, "topology": "2x2x4"}}}})
    assert (spec.pool, spec.chips) == ("v4", 16)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (None, "null or empty"),
        (b"\xff\xfe", "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        (b'{"release": {}, "release": {}}', 'duplicate key "release"'),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b" " * 262_145, "256 KiB"),
        (json.dumps(create("a", body=with_node(x=7))).replace("7", "1e999").encode(), "node: holds a number too large"),
        ({}, "no verb"),
        ({"create": None}, "no verb"),
        ({**verb("release", "a"), **verb("renew", "a")}, "exactly one verb"),
        ({"applyFleet": {}}, "belongs on the admin topic"),
        ({"release": {"name": "a"}}, "release.name: must be projects/PROJECT/"),
        ({"release": []}, "release: must be an object"),
        (verb("delete", "a", force="yes"), "delete.force: must be true or false"),
        (create("a b"), "create.queuedResourceId: 'a b' is not a valid id"),
        (create(".."), "create.queuedResourceId"),
        (create("a", "gpu"), "node.acceleratorType: 'gpu' is not a type"),
        (create("a", "v4-7"), "node.acceleratorType"),
        (create("a", body={"sopt": {}}), "create.queuedResource.sopt: unknown key; did you mean 'spot'?"),
        (create("a", body={"spot": True}), "spot: must be an object"),
        (create("a", body={"tpu": {}}), "tpu.nodeSpec: is required"),
        (create("a", body={"scheduling": {"priority": True}}), "scheduling.priority: must be a number"),
        (create("a", body={"scheduling": {"priority": "high"}}), "priority: must be a whole number, not 'high'"),
        (create("a", body={"runDuration": {"maxRunDuration": "6h"}}), "maxRunDuration: '6h' is not a duration"),
        (create("a", body={"runDuration": {"maxRunDuration": "9" * 15 + "s"}}), "past the limit"),
        (create("a", body={"queueingPolicy": {"validUntilTime": "2027-01-05T09:30"}}), "has no time zone"),
        (create("a", body={"queueingPolicy": {"validUntilDuration": "1s", "validAfterDuration": "1s"}}), "exclude"),
        (create("a", nodes=257), "nodeCount: must be less than or equal to 256"),
        (create("a", body=node_specs("gpu-8", "tpu-8")), "nodeSpec[1].node.acceleratorType: a request's nodes share"),
        (create("a", body=with_node_spec(nodeId="n", multiNodeParams={"nodeCount": 2})), "exclude each other"),
        (create("a", body=with_node(metadata={"sliceq-priority": "x"})), "metadata.sliceq-priority: must be a whole"),
        (create("a", body=with_node(x=json.loads("[" * 40 + "]" * 40))), "32 levels"),
        (create("a", placement="a=" + "b" * 5000), "scheduling.placement: is past the limit of 4096"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_with_the_field_and_the_cause(record, words):
    with pytest.raises(Invalid) as refused:
        parse(record)
    assert words in refused.value.message


def test_a_forged_tick_is_a_dead_letter():
    forged = b'{"v":1,"data":' + b"[" * 5000 + b"]" * 5000 + b"}"
    assert (
        "sliceq-tick"
        in admit(Published("t", 0, 0, None, forged, {"sliceq-tick": b""}), Channel.REQUESTS, 0, 4).cause.message
    )


FULL = [
    create(
        "a", request_id="r", nodes=2, tier="spot", priority=1, max_run=5, valid_until=5, tags=["t"], labels={"k": "v"}
    ),
    verb("delete", "a", force=True),
    {"setHost": {"location": "lab", "host": "h1", "state": "DOWN", "reason": "ECC"}},
    {
        "applyFleet": {
            "locations": {
                "lab": location(
                    projects={"p": {"weight": 2, "quota": {"gpu": 8}}},
                    reservations={"r": {"project": "p", "hosts": "h1", "from": "2027-01-01T00:00:00Z"}},
                )
            }
        }
    },
]
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=scaled(600))
@given(st.sampled_from(FULL), st.data(), any_json)
def test_whatever_a_field_holds_admission_gives_a_readable_command_or_a_refusal(document, data, junk):
    channel, document = records.channel_of(document), copy.deepcopy(document)
    parent, key = data.draw(st.sampled_from(list(places(document))))
    parent[key] = junk
    outcome = admit(Published("t", 0, 0, None, json.dumps(document).encode(), {}), channel, 0, 4)
    if outcome.cause:
        assert [record.topic for record in outcome.outgoing] == [Topic.EVENTS, Topic.DEAD_LETTERS]
    else:
        (admitted,) = outcome.outgoing
        assert formats.encode(formats.decode_admitted(admitted.value)) == admitted.value


@pytest.mark.parametrize("name", MODELS)
def test_the_published_schemas_are_those_of_the_models(name):
    published = json.loads((ROOT / f"docs/schemas/{name}.schema.json").read_text())
    assert published == json_schema(name), "run `make schemas`"


def test_the_schemas_pass_good_records_and_fail_a_misspelt_one():
    for document in [*FULL, json.loads((ROOT / "examples/create.json").read_text())]:
        jsonschema.validate(document, json_schema("admin" if records.channel_of(document) == "admin" else "request"))
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(create("a", body={"sopt": {}}), json_schema("request"))
