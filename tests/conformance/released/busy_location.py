"""A location with a request in every condition that is stored, and what must become of each."""

import httpx
import pytest

from sliceq import Client, Code, Refused
from sliceq.placement import attribute, delayed, window
from tests.support.builders import create, location, pool

_OPPORTUNITIES = 60
"""One passes by itself every 10 seconds that the system runs, so half of them outlast any test."""
_EXPLAINED = ("owner-of-hold", "waiting", "preemptor")

_SIMULATED = {"kind": "simulated", "startSeconds": 0, "stopSeconds": 0}
_FLEET = location(
    {
        "gpu": pool(racks={"r1": {"hosts": "g[1-2]", "block": "ib1"}}, driver=_SIMULATED),
        "tpu": pool(racks={"r1": {"hosts": "t1"}}, noticeSeconds=3600),
        "mix": pool(racks={"r1": {"hosts": "fast", "attributes": {"fabric": "ib"}}, "r2": {"hosts": "slow,drained"}}),
        "res": pool(racks={"r1": {"hosts": "kept"}}, maxRunSeconds=86_400),
    },
    projects={"vision": {"weight": 2, "quota": {"gpu": 64}}, "*": {}},
    reservations={"launch": {"project": "vision", "hosts": "kept"}},
)


class BusyLocation:
    def __init__(self, url, name, token=None):
        self._url, self._name = url, name
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self.client = Client(url, project="vision", location=name, owner="ada", token=token, retry_seconds=60)

    def _commands_with_ids(self):
        """Each with another body, for which its id must not do."""
        at = self._name
        run = {"at": at, "request_id": "run", "max_run": 86_400, "tags": ["trainer"], "labels": {"größe": "1"}}
        gone = {"at": at, "request_id": "gone", "valid_after": 86_400, "priority": 3}
        fleet = {"requestId": "fleet", "locations": {at: _FLEET}}
        drain = {"requestId": "drain", "location": at, "host": "drained", "state": "DRAINING", "reason": "fans"}
        return [
            ({"applyFleet": fleet}, {"applyFleet": {**fleet, "locations": {at: {**_FLEET, "reservations": {}}}}}),
            ({"setHost": drain}, {"setHost": {**drain, "reason": "cables"}}),
            (create("running", "gpu-8", **run), create("running", "gpu-4", **run)),
            (create("deleted", "gpu-8", **gone), create("deleted", "gpu-4", **gone)),
        ]

    def fill(self):
        client = self.client
        for command, _ in self._commands_with_ids():
            client.submit(command)
        client.delete("deleted")
        client.wait("running", timeout=60)
        client.create("owner-of-hold", "gpu-16")
        client.create("waiting", "gpu-8")
        client.create("victim", "tpu-8", tier="spot", requeue=True)
        client.create("preemptor", "tpu-4", nodes=2)
        client.create("released", "res-8", reservation="launch")
        client.release("released")
        client.create("too-large", "gpu-64")
        client.create("on-fast", "mix-8", placement=attribute("fabric", "ib"), heartbeat_timeout=3600)
        insisting = delayed(window(attribute("fabric", "ib"), opportunities=_OPPORTUNITIES))
        client.create("patient", "mix-4", placement=insisting)
        self._offer_opportunities(until=lambda: self._opportunities_left() <= _OPPORTUNITIES // 2)
        assert self._states() == {
            "running": "ACTIVE",
            "owner-of-hold": "WAITING_FOR_RESOURCES",
            "waiting": "WAITING_FOR_RESOURCES",
            "victim": "SUSPENDING",
            "preemptor": "WAITING_FOR_RESOURCES",
            "released": "SUSPENDED",
            "too-large": "FAILED",
            "on-fast": "ACTIVE",
            "patient": "WAITING_FOR_RESOURCES",
        }
        assert [client.why(name).reason for name in _EXPLAINED] == ["CAPACITY", "BEHIND", "PREEMPTING"]
        assert client.why("owner-of-hold").hold

    def views(self):
        """As JSON, so that no client's defaults can make up for a lost field."""
        listed = self._get(f"projects/-/locations/{self._name}/queuedResources")["queuedResources"]
        requests = {each["name"].rpartition("/")[2]: each for each in listed}
        del requests["patient"]["seq"]  # it misses an opportunity now and then
        explanations = {name: self._get(f"{requests[name]['name']}/activities") for name in _EXPLAINED}
        return {
            "order": list(requests),
            "requests": requests,
            "hosts": self._get(f"locations/{self._name}/hosts"),
            "fleet": self._get("fleet")["locations"][self._name],
            "waits": {name: (why["reason"], why["position"], why["hold"]) for name, why in explanations.items()},
            "promises": {name: why["estimatedStart"]["latest"] for name, why in explanations.items()},
        }

    def check_shows(self, released_views):
        assert released_fields(self.views(), released_views) == released_views
        assert 0 < self._opportunities_left() <= _OPPORTUNITIES // 2

    def check_remembers_request_ids(self):
        before = self.views()
        for command, other in self._commands_with_ids():
            self.client.submit(command)
            with pytest.raises(Refused, match="requestId") as refusal:
                self.client.submit(other)
            assert refusal.value.code is Code.INVALID_ARGUMENT
        assert self.views() == before

    def check_goes_on_to_the_right_ends(self):
        client = self.client
        client.release("running")
        assert client.wait("owner-of-hold", timeout=60).hosts == ["g1", "g2"]
        assert client.get("waiting").state == "WAITING_FOR_RESOURCES"
        client.release("owner-of-hold")
        client.wait("waiting", timeout=60)

        assert client.create("latecomer", "tpu-8", priority=100).state == "WAITING_FOR_RESOURCES"
        client.release("victim")
        assert client.wait("victim", "SUSPENDED", timeout=60).reason == "PREEMPTED"
        assert client.wait("preemptor", timeout=60).hosts == ["t1"], "the claim is kept"

        self._offer_opportunities(until=lambda: client.get("patient").state == "ACTIVE")
        assert client.get("patient").hosts == ["slow"]
        assert client.create("after-drain", "mix-8").state == "WAITING_FOR_RESOURCES"
        client.set_host("drained", "UP")
        assert client.wait("after-drain", timeout=60).hosts == ["drained"]

    def _offer_opportunities(self, until):
        """Each change of capacity is one."""
        for _ in range(_OPPORTUNITIES // 2 + 2):  # it takes the offer after its last miss, and then we look
            if until():
                return
            self.client.create("passer-by", "mix-1", tier="spot")
            self.client.delete("passer-by", force=True)
        pytest.fail("the opportunities were not counted")

    def _opportunities_left(self):
        (open_window,) = self.client.why("patient").windows
        return open_window.opportunities_left

    def _states(self):
        return {each.name.rpartition("/")[2]: each.state for each in self.client.list()}

    def _get(self, path):
        return httpx.get(f"{self._url}/sliceq/v1/{path}", headers=self._headers, timeout=60).raise_for_status().json()


def released_fields(view, released):
    """Without the fields that later releases have added."""
    if isinstance(view, dict) and isinstance(released, dict):
        return {key: released_fields(value, released[key]) for key, value in view.items() if key in released}
    if isinstance(view, list) and isinstance(released, list) and len(view) == len(released):
        return list(map(released_fields, view, released))
    return view
