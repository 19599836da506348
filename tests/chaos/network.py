"""A TCP proxy on loopback, before every port that one part calls on another. It spoils each direction by itself."""

import asyncio
import contextlib
import math
import os
import socket
import struct
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "127.0.0.1"
CLIENT = "client"
"""The run itself, and whatever else is no part of the site."""

_REFUSAL_SECONDS = 0.1
"""Clients try again at once, and a refusal costs the proxy far more than it would cost the kernel."""


@dataclass(eq=False)
class Harm:
    directions: set[tuple[str, str]]
    delay: float = math.inf
    """What is held up arrives late and in order, as TCP would have it: at the latest when the harm is over."""
    resets: bool = False
    was_felt: bool = False


class _End(asyncio.Protocol):
    """One side of a connection, with what it has sent that the other has not yet been given."""

    def __init__(self, network):
        self._network, self._held, self._timer = network, deque(), None
        self.other = self.direction = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        harms = self._network.harms[self.direction]
        for harm in harms:
            harm.was_felt = True
        self._held.append((self._network.loop.time(), data))
        self.pass_on()

    def connection_lost(self, _error):
        self._held.append((self._network.loop.time(), None))
        self.pass_on()

    def pass_on(self):
        if self.other is None:
            return
        harms, loop = self._network.harms[self.direction], self._network.loop
        if resetting := [harm for harm in harms if harm.resets]:
            for harm in resetting:
                harm.was_felt = True
            self._held.clear()
            for end in (self, self.other):
                end.reset()
        delay = max((harm.delay for harm in harms), default=0)
        while self._held and self._held[0][0] + delay <= loop.time():
            if (data := self._held.popleft()[1]) is None:
                self.other.transport.close()
                self._network.ends.discard(self)
            elif not self.other.transport.is_closing():
                self.other.transport.write(data)
        if self._timer:
            self._timer.cancel()
        if self._held and delay < math.inf:
            self._timer = loop.call_at(self._held[0][0] + delay, self.pass_on)

    def reset(self):
        with contextlib.suppress(OSError):
            self.transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
        self.transport.abort()
        self._network.ends.discard(self)


class _Caller(_End):
    def __init__(self, network, join):
        super().__init__(network)
        self._join = join

    def connection_made(self, transport):
        super().connection_made(transport)
        self._joining = asyncio.create_task(self._join(self))


class Network:
    def __init__(self, pids):
        """`pids` gives each part's process, by name."""
        self._pids = pids
        self.harms, self.ends, self._servers = defaultdict(list), set(), []
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        async def hang_up():
            for server in self._servers:
                server.close()
            for end in list(self.ends):
                end.reset()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

        self._do(hang_up())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    def front(self, name, port, caller=None, at=0):
        """A port that leads to this one of `name`'s. Kafka gives every caller one address, so those are looked up."""

        async def join(near):
            source = caller or await asyncio.to_thread(self._owner, near.transport)
            try:
                _, far = await self.loop.create_connection(lambda: _End(self), LOOPBACK, port)
            except OSError:
                await asyncio.sleep(_REFUSAL_SECONDS)
                near.reset()
                return
            near.other, near.direction, far.other, far.direction = far, (source, name), near, (name, source)
            self.ends |= {near, far}
            near.pass_on()
            far.pass_on()

        self._servers.append(server := self._do(self.loop.create_server(lambda: _Caller(self, join), LOOPBACK, at)))
        return server.sockets[0].getsockname()[1]

    @contextlib.contextmanager
    def harmed(self, harm):
        async def change(how):
            for direction in harm.directions:
                how(self.harms[direction], harm)
            for end in [end for end in self.ends if end.direction in harm.directions]:
                end.pass_on()

        self._do(change(list.append))
        try:
            yield
        finally:
            self._do(change(list.remove))

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def _owner(self, transport):
        ports = (transport.get_extra_info(side) or (None, 0) for side in ("peername", "sockname"))
        addresses = " ".join(f"0100007F:{port:04X}" for _, port in ports)
        with Path("/proc/net/tcp").open() as table:
            link = next((f"socket:[{line.split()[9]}]" for line in table if addresses in line), None)
        return next((name for name, pid in self._pids().items() if link in _open_files(pid)), CLIENT)


def _open_files(pid):
    with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
        for each in descriptors:
            with contextlib.suppress(OSError):
                yield os.readlink(each)  # noqa: PTH115
