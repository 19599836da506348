"""Speaks the agents' protocol to status, and says only what a test has it say. It runs nothing."""

import asyncio
import contextlib
import copy
from types import SimpleNamespace

import httpx
import msgspec
from anyio.from_thread import start_blocking_portal
from websockets.asyncio.client import connect

from sliceq.hosts import relay
from sliceq.hosts.messages import PROTOCOL, Call, Ending, Orders, WorkState
from tests.support.processes import eventually


class ScriptedAgent:
    def __init__(self, url, location, host, token=None, trust=None, id_="one"):
        self.url, self.location, self.host, self.id, self._trust = url, location, host, id_, trust
        self._headers = {"authorization": f"Bearer {token}"} if token else {}
        self._headers[relay.PROTOCOL_HEADER] = str(PROTOCOL)
        self.states = {}

    def post(self, timeout=30, **call):
        call = Call(agent=self.id, protocol=PROTOCOL, containment="cgroup", work=tuple(self.states.values()), **call)
        body = msgspec.json.encode(call)
        url = f"{self.url}/sliceq/v1/{relay.agent_path(self.location, self.host)}"
        return httpx.post(url, content=body, headers=self._headers, verify=self._trust or False, timeout=timeout)

    def call(self, **call):
        answer = self.post(**call)
        assert answer.is_success, answer.text
        return msgspec.json.decode(answer.content, type=Orders)

    def come_up(self):
        """It has to have seen its orders before it is believed. From then on, another agent is refused."""
        rival = copy.copy(self)
        rival.id = "rival"

        def is_known():
            with contextlib.suppress(httpx.ReadTimeout):
                self.post(version=self.post().json().get("version"), timeout=0.1)
            return rival.post().status_code == 409

        eventually(is_known)
        return self

    def work(self, name):
        return eventually(lambda: next((work for work in self.call().work if work.name == name), None))

    def start(self, name):
        work = self.work(name)
        self.states[work.id] = WorkState(id=work.id)
        eventually(lambda: self.work(name).has_started)
        return work

    def end(self, work, status="SUCCEEDED", exit_code=0):
        self.states[work.id] = WorkState(id=work.id, gone=True, ending=Ending(status=status, exit_code=exit_code))
        eventually(lambda: all(each.id != work.id for each in self.call().work))

    def line(self):
        return self._connect(self.url, relay.relay_path(self.location, self.host))

    def stream(self, ask, url=None):
        return self._connect(url or self.url, relay.stream_path(self.location, self.host, ask.stream))

    @contextlib.contextmanager
    def _connect(self, url, path):
        """One thread reads and writes. Two on one TLS socket, as in websockets' threaded client, can hang."""
        address = f"ws{url.removeprefix('http')}/sliceq/v1/{path}"
        connecting = connect(address, ssl=self._trust, additional_headers=self._headers, proxy=None)
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(connecting) as socket:
            yield SimpleNamespace(
                send=lambda data: portal.call(socket.send, data),
                recv=lambda seconds: portal.call(lambda: asyncio.wait_for(socket.recv(), seconds)),
            )


def next_ask(line):
    return msgspec.json.decode(line.recv(30), type=relay.Ask)
