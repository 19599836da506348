"""Applying a fleet loses no waiting work unless it is forced, whichever way the fleet arrives."""

import json

import pytest

from sliceq import Refused
from tests.integration.test_cli import User
from tests.support.builders import location, pool
from tests.support.processes import eventually

ONLY_SPEECH = location({"gpu": pool(2)}, projects={"speech": {"weight": 2}})


@pytest.fixture
def user(system):
    user = User(system)
    user.client.create("runs", "gpu-16", requeue=True)
    user.client.create("sweep", "gpu-8", array="0-2")
    return user


def states(user):
    return [each.state for each in user.client.list()]


def test_the_command_lists_what_it_would_fail_and_needs_force(user, tmp_path):
    (file := tmp_path / "fleet").write_text(json.dumps({"locations": {user.client.location: ONLY_SPEECH}}))
    for flags, code in (("--dry-run", 1), ("", 1), ("--dry-run --force", 0)):
        result = user(f"fleet apply {flags}", file)
        assert result.exit_code == code
        assert all(words in result.stdout for words in ("Nothing was applied", "vision/sweep[3]", "vision/runs"))
        assert ('add "*"' in result.stderr) == bool(code)
    shown = json.loads(user("fleet apply --json", file).stdout)
    assert (shown["failedCount"], shown["failed"][0]["name"]) == (3, user.client.full_name("sweep"))
    assert states(user) == ["ACTIVE", *["WAITING_FOR_RESOURCES"] * 3]
    assert "It has failed this waiting work" in user("fleet apply --force", file).stdout
    assert states(user) == ["ACTIVE", *["FAILED"] * 3]


def test_the_admin_topic_needs_force_too(user, system):
    command = {"locations": {user.client.location: ONLY_SPEECH}}
    system.publish({"applyFleet": {**command, "requestId": "plain"}}, topic="admin")
    (answer,) = eventually(lambda: [e["data"] for e in system.events(user.client.location) if "error" in e["data"]])
    assert (answer["requestId"], answer["error"]["code"]) == ("plain", 9)
    system.publish({"applyFleet": {**command, "force": True}}, topic="admin")
    eventually(lambda: states(user) == ["ACTIVE", *["FAILED"] * 3])


def test_a_file_of_several_locations_is_not_half_applied_and_a_retry_gets_its_first_answer(user, system):
    idle = User(system).client
    fleet = {"locations": {idle.location: ONLY_SPEECH, user.client.location: ONLY_SPEECH}}
    with pytest.raises(Refused, match=r"would fail 3 waiting requests.*no location was changed"):
        idle.apply_fleet(fleet)
    assert "projects" not in idle.fleet().locations[idle.location]

    user.client.release("sweep")
    command = {"applyFleet": {**fleet, "requestId": "both"}}
    idle.submit(command)
    idle.apply_fleet({"locations": {user.client.location: location({"gpu": pool(2)})}})
    user.client.create("later", "gpu-8")
    idle.submit(command)
    assert user.client.get("later").state == "WAITING_FOR_RESOURCES"
