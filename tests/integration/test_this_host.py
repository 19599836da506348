"""Jobs from the command line and the client, on `up --this-host`, with no flag that says where it is."""

import asyncio
import json
import os
import pty
import re
import shlex
import signal
import socket
import subprocess

import httpx
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.conn import create_conn
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError
from aiokafka.protocol.admin import DescribeConfigsRequest
from click.testing import CliRunner

from sliceq import Client
from sliceq.client.local_systems import local_kafkas, local_system
from sliceq.log.kafka.cluster import partition_of
from sliceq_agent.hardware import this_machine
from sliceq_cli.main import cli
from tests.support.builders import create
from tests.support.processes import SLICEQ, eventually, sliceq
from tests.support.up import Up

ONE_CHIP = f"{this_machine().pool}-1"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    with Up(tmp_path_factory.mktemp("this-host"), None, "--this-host") as running:
        yield running
    assert (local_system(), local_kafkas()) == (None, [])


@pytest.fixture(autouse=True)
def client(up, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client() as client:
        yield client
        assert command("delete --mine --force").exit_code == 0
        eventually(lambda: not list(client.list()))


def command(line, **options):
    """In this process, which spares the start of another."""
    return CliRunner().invoke(cli, shlex.split(line), catch_exceptions=False, **options)


def words(line):
    return " ".join(command(line).stdout.split())


def test_a_job_gets_the_callers_folder_and_variables_but_not_their_token(up, tmp_path):
    token = (up.data / "token").read_text().strip()
    result = command("submit a --env B=2 --wait -- sh -c 'pwd; env; exit 3'", env={"A": "1", "SLICEQ_TOKEN": token})
    assert (result.exit_code, result.stdout) == (3, "projects/default/locations/local/queuedResources/a\n")
    log = command("logs a").stdout
    assert {str(tmp_path), "A=1", "B=2"} <= set(log.splitlines())
    assert token not in log
    assert (up.data / "kafka-password").read_text().strip() not in log
    assert f"Outcome FAILED, exit code 3 on {socket.gethostname()}" in words("get a")


def test_logs_waits_for_a_script_that_runs_as_it_was_submitted_and_follows_its_retry(client, tmp_path):
    client.submit_job("gate", ONE_CHIP, ["sleep", "600"])
    (tmp_path / "job.sh").write_text('echo "$1 $SLICEQ_ATTEMPT"; [ "$SLICEQ_ATTEMPT" = 2 ]')
    command("submit a --after-any gate --retries 1 job.sh -- --try")
    (tmp_path / "job.sh").write_text("echo changed")
    assert "Waits for gate to end" in words("get a")
    with subprocess.Popen([SLICEQ, "logs", "-f", "a"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as logs:
        assert logs.stderr.readline() == b"sliceq: a is QUEUED\n"
        client.release("gate")
        assert (logs.communicate()[0], logs.returncode) == (b"--try 1\n--try 2\n", 0)
    assert [command(f"wait {what}").exit_code for what in ("a", "gate", "a --end", "a gate --end")] == [0, 1, 0, 1]


def test_an_array_is_one_line_and_exits_as_its_first_failure():
    assert command("submit a --array 0-3%2 --wait -- sh -c 'exit $((SLICEQ_INDEX / 2 * SLICEQ_INDEX))'").exit_code == 2
    (line,) = command("list").stdout.splitlines()[1:]
    assert re.fullmatch(r"a\[4\] .* 2 SUCCEEDED, 2 FAILED", line)
    assert [line.split()[0] for line in command("list a").stdout.splitlines()[1:]] == ["a-0", "a-1", "a-2", "a-3"]
    assert [line.split()[0] for line in command("list --outcome failed").stdout.splitlines()[1:]] == ["a-2", "a-3"]
    assert "--status FAILED" in command("list --state failed").stderr


def test_the_habits_of_other_schedulers_are_answered():
    assert "does not read #SBATCH" in command("submit --dry-run -", input="#SBATCH --gpus=4\ntrue\n").stderr
    for line in ("submit job.sh --lr 3", "exec a train --lr 3"):
        assert "If --lr is for your program, put -- before it" in command(line).stderr
    for line, ours in [
        ("submit --time 1h job.sh", "--for"),
        ("run --gpus 1 -- x", "--type"),
        ("cancel a", "'release'"),
    ]:
        assert f"Did you mean {ours}?" in command(line).stderr


def test_run_needs_no_type_and_says_when_its_limit_ended_the_command():
    result = sliceq("run", "--for", "3s", "--", "sleep", "600")  # long enough for it to start on a busy machine
    assert result.returncode == 143
    assert re.search("RUN_TIME_OVER|run limit", result.stderr)


def test_a_job_that_sliceq_ended_gives_1_whatever_it_exited_with():
    result = command("""submit --for 0.3s --wait --json -- sh -c 'trap "exit 0" TERM; sleep 600 & wait'""")
    assert (result.exit_code, json.loads(result.stdout)["outcome"]["status"]) == (1, "TIMED_OUT")


def test_many_are_chosen_by_state_and_one_refusal_stops_no_other(client):
    client.create("held", ONE_CHIP)
    client.wait("held")
    for id_ in "ab":
        client.create(id_, ONE_CHIP, valid_after=3600)
    assert words("release --mine --state accepted") == "a is CANCELLED b is CANCELLED"
    assert command("release --owner someone-else").stdout == ""
    assert command("release --state active").exit_code == 0
    assert command("release").exit_code == 2
    result = command("delete a absent b")
    assert (result.exit_code, "absent was not found" in result.stderr) == (1, True)
    assert [each.name.rpartition("/")[2] for each in client.list()] == ["held"]


def test_exec_carries_more_than_any_buffer_both_ways_at_once_and_gives_a_terminal(client):
    client.submit_job("a", ONE_CHIP, ["sleep", "600"])
    client.wait("a")
    data = os.urandom(20 << 20)
    result = client.exec("a", ["sh", "-c", "cat; echo oops >&2; kill $$"], input=data)
    assert (result.returncode, result.stdout == data, result.stderr) == (-signal.SIGTERM, True, b"oops\n")
    ours, its = pty.openpty()
    script = "read word; test -t 0 && echo got $word; exit 4"
    with subprocess.Popen([SLICEQ, "exec", "a", "-t", "--", "sh", "-c", script], stdin=its, stdout=-1) as process:
        os.write(ours, b"this\n")
        assert (b"got this\r\n" in process.communicate()[0], process.returncode) == (True, 4)
    os.close(ours), os.close(its)


def test_run_goes_through_the_agent_gets_one_sigterm_and_then_never_gives_0(client):
    result = sliceq(
        "run", "--type", ONE_CHIP, "--", "sh", "-c", 'cat; echo "${SLICEQ_TOKEN:+job}"; exit 5', input="in "
    )
    assert (result.returncode, result.stdout) == (5, "in job\n")
    script = 'trap "echo TERM" TERM; echo up; sleep 600 & wait; sleep 0.5'
    with subprocess.Popen([SLICEQ, "run", "--id", "a", "--type", ONE_CHIP, "--", "sh", "-c", script], stdout=-1) as run:
        assert run.stdout.readline() == b"up\n"
        client.release("a")
        assert (run.communicate()[0], run.returncode) == (b"TERM\n", 143)


def test_a_drained_chip_is_shown_and_is_not_free(client):
    (host,) = client.hosts()
    assert "chip 0 drained (fan)" in words(f"host drain {host.host} --chips 0 --reason fan")
    assert f"{host.chips} 0 {host.chips - 1} {host.host}" in words("fleet show")
    assert "drained" not in words(f"host resume {host.host} --chips 0")


def test_status_and_both_of_the_brokers_ports_serve_nobody_without_credentials(up):
    assert httpx.get(f"{up.url}/sliceq/v1/fleet").status_code == 401
    properties = (up.data / "kafka" / "server.properties").read_text()
    ports = map(int, re.findall(r":(\d+)", re.search(r"^listeners=.*", properties, re.MULTILINE)[0]))

    async def settings(port, **login):
        connection = await create_conn("127.0.0.1", port, **login)
        try:
            return (await connection.send(DescribeConfigsRequest([(4, "1", ["log.dirs"])]))).resources
        finally:
            await connection.close()

    login = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN", "sasl_plain_username": "sliceq"}
    for port in ports:
        assert asyncio.run(
            settings(port, **login, sasl_plain_password=(up.data / "kafka-password").read_text().strip())
        )
        with pytest.raises(KafkaError):
            asyncio.run(settings(port))


def test_others_can_read_nothing_in_the_data_folder_but_the_addresses_of_the_metrics(up):
    entries = [*up.data.iterdir(), *(up.data / "kafka" / "log").iterdir(), *(up.data / "logs").iterdir()]
    assert [each.name for each in entries if each.stat().st_mode & 0o077] == ["targets.json"]


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_a_producer_can_write_requests_and_read_events_and_no_more(up, client, mechanism):
    login = {
        "bootstrap_servers": up.kafka,
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": mechanism,
        "sasl_plain_username": "producer",
        "sasl_plain_password": up.secret("producer-password"),
    }

    async def write(topic):
        record = create("by-kafka", ONE_CHIP, at="local", project="default") | {"owner": client.whoami()}
        async with AIOKafkaProducer(**login, enable_idempotence=True) as producer:
            await producer.send_and_wait(f"sliceq.{topic}", json.dumps(record).encode())

    async def read(topic, group="mine"):
        async with AIOKafkaConsumer(**login, group_id=group, auto_offset_reset="earliest") as consumer:
            consumer.assign([source := TopicPartition(f"sliceq.{topic}", partition_of("local", 4))])
            await consumer.commit({source: 0})
            return await consumer.getone()

    asyncio.run(write("requests"))
    eventually(lambda: list(client.list()))
    assert asyncio.run(read("events"))
    for topic in ("admin", "admitted", "events", "state", "dead-letters"):
        with pytest.raises(TopicAuthorizationFailedError):
            asyncio.run(write(topic))
    for topic in ("requests", "state"):
        with pytest.raises(TopicAuthorizationFailedError):
            asyncio.run(read(topic))
    with pytest.raises(GroupAuthorizationFailedError):
        asyncio.run(read("events", "sliceq.provisioner"))


def test_on_call_commands_find_the_broker_and_their_password(up):
    assert [each.address for each in local_kafkas()] == [up.kafka]
    assert f"1 answering at {up.kafka}" in command("doctor").stdout
    as_released = f"--kafka-user sliceq --kafka-sasl-mechanism PLAIN --kafka-password-file {up.data}/kafka-password"
    for line in ("audit", "replay --verify", "why --at now", "dead-letters list", f"dead-letters list {as_released}"):
        result = command(line)
        assert result.exit_code == 0, result.stderr


def test_a_failed_job_is_found_by_its_status_and_its_name_is_taken_again():
    assert command("submit a --wait -- false").exit_code == 1
    assert command("submit b --array 0-1 --wait -- sh -c 'exit $SLICEQ_INDEX'").exit_code == 1
    failed = json.loads(command("list --status failed --json").stdout)["queuedResources"]
    assert [(each["name"].rpartition("/")[2], each["status"]) for each in failed] == [
        ("a", "FAILED"),
        ("b-1", "FAILED"),
    ]
    assert re.search(r"b\[2\] .* FAILED .* 1 SUCCEEDED, 1 FAILED", command("list").stdout)
    assert "replace" in command("submit a -- true").stderr
    assert command("submit a --replace --wait -- true").exit_code == 0
    assert "Status SUCCEEDED for" in words("get a")
