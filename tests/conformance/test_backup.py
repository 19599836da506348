"""A backup of one embedded Kafka, restored onto another."""

import pytest

from sliceq import Client
from tests.support.builders import location
from tests.support.processes import sliceq
from tests.support.up import Up


@pytest.mark.slow
def test_an_export_restores_a_system_in_a_new_data_folder_with_other_partitions(tmp_path):
    old, new, backup = tmp_path / "old", tmp_path / "new", tmp_path / "backup.jsonl"
    old.mkdir()
    new.mkdir()
    with Up(old, {"lab": location()}) as up:
        before = [Client(up.url).create(id_, "gpu-32", request_id=id_) for id_ in "ab"]
        assert sliceq("replay", "--export", backup, "--kafka", up.kafka).returncode == 0
    with Up(new, {"lab": location()}, "--restore", backup, "--partitions", "3") as up:
        client = Client(up.url)
        assert list(client.list()) == before
        assert client.create("a", "gpu-32", request_id="a") == before[0]
        client.release("a")
        assert client.get("b").state == "ACTIVE"
        assert sliceq("replay", "--verify", "--kafka", up.kafka, "--url", up.url).returncode == 0
