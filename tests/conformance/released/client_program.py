"""A program written against the first release. SLICEQ_* name a location with a lost run."""

from itertools import takewhile

from sliceq import Client, Code, Ended, HostState, Reason, Refused, State, Tier, TimedOut, WaitReason
from sliceq.placement import attribute, delayed, not_attribute, window


def raised(kind, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except kind as error:
        return error
    raise AssertionError(f"{call.__name__} did not raise {kind.__name__}")


def read_what_has_a_cause(client):
    lost = client.get("lost")
    assert (lost.state, lost.reason, lost.history[-1].reason) == (State.SUSPENDED, Reason.HOST_LOST, Reason.HOST_LOST)
    assert list(client.list([State.SUSPENDED])) == [lost]
    assert client.why("lost").state is State.SUSPENDED
    assert "HOST_LOST" in str(raised(Ended, client.wait, "lost"))
    assert [(host.host, host.reason) for host in client.hosts() if host.state is HostState.DOWN] == [("h1", "memory")]


def ask_and_wait(client):
    assert client.dry_run("first", "gpu-24").state is not State.FAILED
    placement = not_attribute("fabric", "none") & delayed(window(attribute("fabric", "ib"), seconds=0.1))
    created = client.create("first", "gpu-24", max_run=3600, heartbeat_timeout=3600, placement=placement)
    assert (created.name, created.tier) == (client.full_name("first"), Tier.ON_DEMAND)
    assert client.wait("first", timeout=60).hosts == ["h2", "h3", "h4"]
    assert raised(Refused, client.create, "first", "gpu-8").code is Code.ALREADY_EXISTS

    body = {"tpu": {"nodeSpec": [{"node": {"acceleratorType": "gpu-8"}}]}}
    assert client.submit_dry_run(client.create_command("second", body)).reason is WaitReason.CAPACITY
    second = client.create_from("second", body, request_id="once")
    assert client.create_from("second", body, request_id="once").uid == second.uid
    raised(TimedOut, client.wait, "second", timeout=0.1)


def ask_why(client):
    why = client.why("second")
    assert (why.reason, why.position) == (WaitReason.CAPACITY, 1)
    assert [blocker.name for blocker in why.blockers] == [client.full_name("first")]
    assert {group.diagnostic: group.node_ids for group in why.groups} == {"DOWN": ["h1"], "BUSY": ["h2", "h3", "h4"]}
    assert [(group.reason, group.count) for group in client.why_all().groups] == [(WaitReason.CAPACITY, 1)]


def operate(client):
    fleet = {"locations": {client.location: client.fleet().locations[client.location]}}
    assert client.apply_fleet(fleet).locations[client.location] == fleet["locations"][client.location]
    assert client.set_host("h1", HostState.UP).state is HostState.UP
    assert next(each for each in client.follow("second", timeout=60) if each.state is State.ACTIVE).hosts == ["h1"]


def give_back(client):
    assert client.renew("first").state is client.reset("first").state is State.ACTIVE
    assert client.release("first").reason is Reason.RELEASED
    assert client.delete("second", force=True).state is State.DELETING
    assert raised(Refused, client.get, "second").code is Code.NOT_FOUND
    client.project = None  # so with the events of hosts
    events = list(takewhile(lambda event: event.type != "sliceq.deleted.v1", client.watch(from_start=True)))
    assert [event.data["state"] for event in events if event.type == "sliceq.host-changed.v1"] == ["DOWN", "UP"]


if __name__ == "__main__":
    with Client(retry_seconds=60) as connected:
        for step in (read_what_has_a_cause, ask_and_wait, ask_why, operate, give_back):
            step(connected)
