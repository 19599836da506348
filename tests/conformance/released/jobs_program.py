"""A program written against the second release, whose interpreter runs it. SLICEQ_* name a pool `cpu` with an agent."""

from sliceq import Client


def run_an_array_and_what_waits_for_it(client):
    client.submit_job("seeds", "cpu-1", ["sh", "-c", "echo seed $SLICEQ_INDEX"], array=range(2), parallel=1)
    client.submit_job("report", "cpu-1", script="#!/bin/sh\necho $WORD\n", env={"WORD": "done"}, after="seeds")
    assert client.wait_for_end("report", timeout=60).outcome.status == "SUCCEEDED"
    assert [b"".join(client.logs(name)) for name in ("seeds-1", "report")] == [b"seed 1\n", b"done\n"]
    assert client.job("report")["env"] == {"WORD": "done"}
    assert [each.state for each in client.list(owner=client.whoami(), array="seeds")] == ["SUSPENDED"] * 2


def enter_and_change_a_job(client):
    client.submit_job("idle", "cpu-1", ["sleep", "600"], max_run=600)
    began = client.wait("idle", timeout=60)
    assert client.exec("idle", ["cat"], input=b"echo").stdout == b"echo"
    assert (len(client.use("idle")), len(client.shares())) == (1, 2)
    assert (client.update("idle", extend=60).ends_at - began.ends_at).total_seconds() == 60
    client.release("idle")
    assert client.wait_for_end("idle", timeout=60).outcome.status == "CANCELLED"


if __name__ == "__main__":
    with Client(retry_seconds=60) as connected:
        run_an_array_and_what_waits_for_it(connected)
        enter_and_change_a_job(connected)
