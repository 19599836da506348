"""A refusal in each one's own terms: a reason and a field for programs, and for people the flag that they typed."""

import json
import shlex

import httpx
import pytest
from click.testing import CliRunner

from sliceq import ErrorReason, Refused
from sliceq_cli.main import cli
from tests.support.builders import create, location, pool, verb
from tests.support.slurm import shell_for

LONG = "x" * 2000


@pytest.fixture(scope="module")
def client(system):
    pools = {"gpu": pool(1, maxRunSeconds=3600), "jobs": pool(racks={"j": {"hosts": "j1"}}, driver={"kind": "agent"})}
    client = system.add_location(location(pools, projects={"vision": {"maxPriority": 5, "quota": {"gpu": 8}}}))
    client.create("runs", "gpu-8", request_id="r")
    client.create("waits", "gpu-8")
    client.wait("runs")
    return client


def errors_of(system, client, line):
    env = {"SLICEQ_URL": system.url, "SLICEQ_PROJECT": "vision", "SLICEQ_LOCATION": client.location}
    result = CliRunner().invoke(cli, shlex.split(line), env=env, catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return result.stderr.replace(f"{client.parent()}/queuedResources/", "")


@pytest.mark.parametrize(
    ("line", "start"),
    [
        ("create runs -t gpu-1", "runs already exists"),
        ("create a -t nope-1", "--type: 'nope-1' is an unknown type"),
        ("create a -t gpu-1 --or nope", "--or: 'nope' is not a type"),
        ("create a -t gpu-1 --for 5h", "--for: pool gpu allows at most 3600s"),
        ("create a -t gpu-1 --for 5h --dry-run", "--for: pool gpu allows at most 3600s"),
        ("create a -t gpu-1 -p other", "--project: project other may not use this location"),
        ("create a -t gpu-1 -p 'a b'", "--project: 'a b' is not a valid id"),
        ("create a -t gpu-1 -l 'a b'", "--location: 'a b' is not a valid id"),
        ("create a -t gpu-1 --nodes 999", "--nodes: must be less than or equal to 256"),
        ("create a -t gpu-1 --reserved", "--reserved: project vision has no reservation"),
        ("create a -t gpu-1 --reservation x", "--reservation: project vision has no reservation 'x'"),
        ("create a -t gpu-1 --placement 'AND(('", "--placement: at position 5"),
        ("create a -t gpu-1 --after-any nope", "--after-any: nope was not found"),
        ("create a -t gpu-1 --notify boom", "--notify: 'boom' is no occasion"),
        ("create a -t gpu-1 --array 1-5%x", "--array: '1-5%x' must end with one number"),
        ("create a -t gpu-1 --valid-after 2h --valid-until 1h", "--valid-until: is before the earliest start"),
        ("create a -t gpu-1 --metadata sliceq-priority=x", "--metadata sliceq-priority: must be a whole number"),
        ("create a -t gpu-1 --request-id r", "--request-id: 'r' was used for another command"),
        (f"create a -t gpu-1 --request-id {LONG}", "--request-id: is past the limit of 128 characters"),
        ("submit -o %q -- true", "--output: '%q' is no pattern"),
        ("submit --signal BOOM -- true", "--signal: 'BOOM' is not a signal"),
        ("submit -- ''", "command: is empty"),
        ("run --id runs -t gpu-1 -- true", "--id: runs already exists"),
        ("update waits --priority 9", "--priority: project vision allows at most 5"),
        ("update waits runs --priority 9", "--priority: project vision allows at most 5"),
        ("update waits --extend 9h", "--extend: a limit of 36000s would run past"),
        ("update runs --spot", "--spot: it has started"),
        ("update nope --pause", "nope was not found"),
        ("release nope", "nope was not found"),
        ("host drain h1 --chips 99", "--chips: h1 has no chip 99"),
    ],
    ids=lambda text: text[:50],
)
def test_the_command_line_names_the_flag_that_was_typed(system, client, line, start):
    assert errors_of(system, client, line).startswith(f"Error: {start}")


def test_a_request_from_a_file_keeps_its_path(system, client, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(create("a", "gpu-1", at=client.location, max_run=9000)))
    said = errors_of(system, client, f"create --file {tmp_path / 'a.json'}")
    assert said.startswith("Error: create.queuedResource.runDuration.maxRunDuration: pool gpu allows")


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ("--array=0-99999999", "--array: 100,000,000 tasks are past"),
        (f"--comment={LONG} --test-only", "--comment: is past the limit of 1,024 characters"),
        ("--signal=KILL@5", "--signal: 'KILL' is not a signal"),
    ],
    ids=lambda text: text[:20],
)
def test_sbatch_names_slurms_option(system, client, tmp_path, options, start):
    result = shell_for(client, system.url, tmp_path).run(f"sbatch -p jobs --gres=gpu:1 --wrap true {options}")
    assert result.stderr.startswith(f"sbatch: error: {start}")


def test_programs_get_a_reason_and_a_field(system, client):
    command, expected = create("runs", at=client.location), (ErrorReason.NAME_TAKEN, "create.queuedResourceId")
    error = httpx.post(f"{system.url}/sliceq/v1/requests", json=command).json()["error"]
    assert (error["reason"], error["field"]) == expected
    assert error["message"].startswith("create.queuedResourceId: projects/")

    with pytest.raises(Refused) as alone:
        client.submit(command)
    (in_a_batch,) = client.submit_batch([command])
    for refused in (alone.value, in_a_batch):
        assert (refused.reason, refused.field, refused.message) == (*expected, error["message"])

    (plain,) = client.submit_batch([verb("release", "nope", at=client.location)])
    assert (plain.reason, plain.field) == ("NOT_FOUND", "release.name")
    assert client.create("wide", "gpu-16").error.reason == ErrorReason.ABOVE_QUOTA


def test_a_name_that_is_taken_is_told_with_its_status(system, client):
    assert "runs already exists (RUNNING); choose" in errors_of(system, client, "create runs -t gpu-1")
    client.create("over", "gpu-1")
    client.release("over")
    assert "over already exists (it has ended); replace" in errors_of(system, client, "create over -t gpu-1")


@pytest.mark.parametrize("verb_", ["why", "get", "release"])
def test_an_id_that_is_not_found_gets_a_hint_where_one_applies(system, client, verb_):
    assert "`scontrol show job 51` gives its name" in errors_of(system, client, f"{verb_} 51")
    assert "; if" not in errors_of(system, client, f"{verb_} nope")
    with_no_project = CliRunner().invoke(cli, [verb_, "runs", "--url", system.url, "-l", client.location])
    assert "if it is in another project, give --project" in with_no_project.stderr
