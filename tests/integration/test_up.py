import json
import socket
from itertools import chain

import pytest

from sliceq import Client
from sliceq.runtime.ports import free_ports
from tests.support.builders import location, pool
from tests.support.processes import eventually, is_gone, sliceq
from tests.support.up import Up

EXAMPLE = "examples/fleet.yaml"


def one_sentence(result):
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
    return result.stderr


def test_up_restarts_what_dies_and_keeps_everything_through_its_own_death(tmp_path):
    with Up(tmp_path, {"lab": location()}) as up:
        client = Client(up.url, retry_seconds=60)
        assert f"gRPC         {up.grpc_address}\n" in up.log.read_text()
        first = client.create("first", "gpu-8")
        port, kafka_port = free_ports(2)
        assert "is in use by another" in one_sentence(sliceq(*up.arguments, "--port", port, "--kafka-port", kafka_port))
        up.child("provisioner").kill()
        second = client.create("second", "gpu-8")
        assert {
            "targets": [up.url.removeprefix("http://")],
            "labels": {"job": "sliceq-status", "__scheme__": "http"},
        } in json.loads((tmp_path / "data" / "targets.json").read_text())
        children = up.children()
        up.process.kill()
        up.process.wait()
        eventually(lambda: all(is_gone(child.pid) for child in children), 10)

    tokens = "--tokens", tmp_path / "tokens.yaml"
    token = sliceq("token", "create", "ops", "--operator", *tokens).stdout
    with Up(tmp_path, {"lab": location({"gpu": pool(5)})}, *tokens) as up:
        assert "a token is needed" in one_sentence(sliceq("list", "--url", up.url))
        client = Client(up.url, token=token)
        assert list(client.list()) == [first, second]
        assert len(client.hosts()) == 4
        assert "lab.pools.gpu.racks.r1.hosts: add h5" in up.log.read_text()


def test_the_demo_shows_requests_moving_and_jobs_running_and_ends_by_itself(kafka):
    result = sliceq("demo", "--kafka", kafka)
    assert result.returncode == 0, result.stderr
    states = [line.split()[2] for line in result.stdout.splitlines() if "/pretrain " in line]
    assert states == [
        "CREATING",
        "ACCEPTED",
        "WAITING_FOR_RESOURCES",
        "PROVISIONING",
        "ACTIVE",
        "SUSPENDING",
        "SUSPENDED",
    ]
    for line in ("rank 1 of 2 on node2", "the sum is 91", "broken is FAILED: exit code 3"):
        assert line in result.stdout.splitlines()


@pytest.mark.parametrize("flag", ["--port", "--grpc-port", "--kafka-port"])
def test_a_port_in_use_is_one_sentence(tmp_path, flag):
    port, kafka_port = free_ports(2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = chain(*{"--port": port, "--kafka-port": kafka_port, flag: taken.getsockname()[1]}.items())
        assert f"another {flag}." in one_sentence(sliceq("up", "--fleet", EXAMPLE, "--data", tmp_path, *ports))


def test_no_java_is_one_sentence(tmp_path):
    assert "install Java 17" in one_sentence(sliceq("demo", env={"PATH": str(tmp_path), "JAVA_HOME": ""}))


def test_an_unreachable_broker_is_one_sentence():
    port, dead = free_ports(2)
    result = sliceq("serve", "admission", "--port", port, "--kafka", f"127.0.0.1:{dead}", "--connect-timeout", "0.2s")
    assert f"Kafka is unreachable at 127.0.0.1:{dead}" in one_sentence(result)
