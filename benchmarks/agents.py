"""What idle agents cost one status replica, and how soon an order reaches one of them.

python -m benchmarks.agents [AGENTS [SECONDS]]

The agents are simulated: each holds its call and its WebSocket open as a real one does, but runs nothing.
"""

import asyncio
import random
import resource
import statistics
import sys
import time

import aiohttp
import msgspec

from benchmarks.rig import Rig, rig
from sliceq.hosts.messages import PROTOCOL, Call, Ending, Orders, WorkState
from sliceq.hosts.relay import agent_path, relay_path
from sliceq.model.agents import HEARTBEATS_PER_SILENCE
from tests.support.builders import location, pool
from tests.support.processes import eventually, metric

SILENCE_SECONDS = 60
PING_SECONDS = 20
ORDERS = 50
SUCCESS = Ending(status="SUCCEEDED", exit_code=0)


class Agents:
    def __init__(self, http: aiohttp.ClientSession, url: str, at: str) -> None:
        self._http, self._url, self._at = http, f"{url}/sliceq/v1", at
        self.calls = 0
        self.ordered_at: dict[str, float] = {}

    async def run(self, host: str, delay: float) -> None:
        await asyncio.sleep(delay)
        async with self._http.ws_connect(f"{self._url}/{relay_path(self._at, host)}", heartbeat=PING_SECONDS) as line:
            await asyncio.gather(self._call(host), self._listen(line))

    async def _listen(self, line: aiohttp.ClientWebSocketResponse) -> None:
        raise AssertionError(f"status said {await line.receive()}")

    async def _call(self, host: str) -> None:
        """Any work succeeds at once."""
        call = Call(agent=host, protocol=PROTOCOL, containment="subreaper")
        while True:
            url = f"{self._url}/{agent_path(self._at, host)}"
            async with self._http.post(url, data=msgspec.json.encode(call), raise_for_status=True) as answer:
                orders = msgspec.json.decode(await answer.read(), type=Orders)
            self.calls += 1
            for work in orders.work:
                self.ordered_at.setdefault(work.name, time.perf_counter())
            gone = tuple(WorkState(id=work.id, gone=True, ending=SUCCESS) for work in orders.work)
            call = msgspec.structs.replace(call, seq=orders.seq, version=orders.version, work=gone)


async def idle(system: Rig, agents: Agents, at: str, seconds: float) -> None:
    async def seq() -> float:
        return await asyncio.to_thread(metric, system.up.url, "sliceq_table_seq", location=at)

    processes, first_seq, calls = system.processes(), await seq(), agents.calls
    for process in processes.values():
        process.cpu_percent()
    await asyncio.sleep(seconds)
    shares = ", ".join(f"{name} {process.cpu_percent():.1f}%" for name, process in processes.items())
    calls, memory = agents.calls - calls, processes["status"].memory_info().rss / 1e6
    print(f"idle for {seconds:g} s: {calls / seconds:.0f} calls a second, {await seq() - first_seq:.0f} events")
    print(f"  of a core: {shares}; status has {memory:.0f} MB")


def order_times(system: Rig, agents: Agents, at: str) -> None:
    system.client.location, times = at, []
    for number in range(ORDERS):
        began = time.perf_counter()
        name = system.client.submit_job(f"j{number}", "gpu-8", ["true"]).name
        system.client.wait_for_end(name, timeout=60)
        times.append(1000 * (agents.ordered_at[name] - began))
    print(f"from submit to the agent's order: median {statistics.median(times):.0f} ms, most {max(times):.0f} ms")


async def measure(system: Rig, count: int, seconds: float) -> None:
    at, driver = "agents", {"kind": "agent", "silenceSeconds": SILENCE_SECONDS}
    system.client.apply_fleet({"locations": {at: location({"gpu": pool(count, driver=driver)})}})
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http, asyncio.TaskGroup() as group:
        agents, spread = Agents(http, system.up.url, at), SILENCE_SECONDS / HEARTBEATS_PER_SILENCE
        tasks = [group.create_task(agents.run(f"h{n + 1}", random.uniform(0, spread))) for n in range(count)]
        await asyncio.sleep(spread)
        await asyncio.to_thread(
            eventually, lambda: metric(system.up.url, "sliceq_hosts", location=at, state="UP") == count
        )
        print(f"{count:,} agents are up")
        await idle(system, agents, at, seconds)
        await asyncio.to_thread(order_times, system, agents, at)
        for task in tasks:
            task.cancel()


def main(count: str = "2000", seconds: str = "120") -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with rig() as system:
        asyncio.run(measure(system, int(count), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
