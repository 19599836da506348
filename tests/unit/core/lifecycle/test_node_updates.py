import pytest

from sliceq.api.views import resource_view
from sliceq.model import limits
from sliceq.parsing.documents import Invalid
from tests.support.builders import node_specs
from tests.support.lab import Lab, refusal


def update(lab, id_, node_id=None, request_id=None, **node):
    return lab.do("updateNode", id_, nodeId=node_id or id_, node=node, request_id=request_id)


def test_an_update_replaces_the_fields_that_it_gives_on_one_node_and_is_its_own_answer():
    lab = Lab()
    lab.ask("a", body=node_specs("gpu-8", "gpu-8"))
    asked = lab["a"].queued_resource
    update(lab, "a", "a-1", labels={"old": "1"}, description="kept")
    (answer,) = update(lab, "a", "a-1", request_id="r", labels={}, tags=["ssh"])
    assert (answer["type"], answer["data"]["requestId"]) == ("sliceq.node-updated.v1", "r")
    view = resource_view(lab["a"])
    assert view.node_updates == {"a-1": {"labels": {}, "tags": ["ssh"], "description": "kept"}}
    assert (view.seq, lab["a"].queued_resource) == (answer["data"]["seq"], asked)


def test_a_late_retry_does_not_undo_a_later_update():
    lab = Lab()
    lab.ask("a")
    for request_id in ("first", "second", "first"):
        update(lab, "a", request_id=request_id, description=request_id)
    assert lab["a"].node_updates["a"].description == "second"


def test_constraints_see_the_first_nodes_labels_as_they_now_are():
    lab = Lab(hosts=8)
    lab.ask("db", "gpu-4", tags=["data"], body=node_specs("gpu-4", "gpu-4"))
    lab.ask("near", placement="in,rack,app-tag/storage/data")
    update(lab, "db", "db-1", labels={"storage": "yes"})
    assert lab.states("near") == ["WAITING_FOR_RESOURCES"]
    update(lab, "db", "db-0", labels={"storage": "yes"})
    lab.ask("far", placement="notin,rack,app-tag/storage/data")
    assert lab.states("near", "far") == ["ACTIVE", "WAITING_FOR_RESOURCES"]
    update(lab, "db", "db-0", labels={})
    assert lab.states("near", "far") == ["ACTIVE", "ACTIVE"]

    update(lab, "db", "db-0", labels={"storage": "again"})
    lab.do("release", "db")
    lab.ask("after", placement="notin,rack,app-tag/storage/data")
    assert lab.states("after") == ["ACTIVE"]


def test_only_a_node_that_exists_can_be_updated():
    lab = Lab(hosts=1)
    lab.ask("a")
    lab.ask("waiting")
    assert refusal(update(lab, "waiting", description="x"))[0] == 9
    code, message = refusal(update(lab, "a", "other", description="x"))
    assert (code, message.endswith("has no node 'other'; use one of: a")) == (5, True)


def test_the_updates_of_one_request_have_one_limit():
    lab = Lab()
    lab.ask("a", body=node_specs("gpu-8", "gpu-8"))
    half = {"k": "x" * (limits.NODE_UPDATE_BYTES // 2)}
    for _ in range(2):
        assert update(lab, "a", "a-0", metadata=half)[0]["type"] == "sliceq.node-updated.v1"
    assert "limit of 64 KiB" in refusal(update(lab, "a", "a-1", metadata=half))[1]


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ({}, "changes nothing"),
        ({"acceleratorType": "gpu-16"}, "unknown key"),
        ({"metadata": {"sliceq-priority": "9"}}, "sliceq-priority: is read when the request is created"),
        ({"tags": "ssh"}, "tags: must be a list"),
    ],
)
def test_what_cannot_change_is_refused(node, words):
    with pytest.raises(Invalid, match=words):
        update(Lab(), "a", **node)
