"""The sockets that agents open."""

from contextlib import aclosing
from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Header, WebSocket

from sliceq.hosts.messages import FIRST_PROTOCOL
from sliceq.hosts.relay import FORMER_NAMES_HEADER, PROTOCOL_HEADER, relay_path, stream_path
from sliceq.model import names
from sliceq.model.errors import Code, Refused
from sliceq.parsing.hostlists import check_host
from sliceq_status.access.demands import OwnAgent
from sliceq_status.hosts.relay.peers import FORWARDED, Peers
from sliceq_status.hosts.relay.sockets import Incoming, Outgoing, pipe
from sliceq_status.hosts.relay.switchboard import Line, Switchboard
from sliceq_status.http.errors import refuse_if_stopping


def agent_socket_routes(switchboard: Switchboard, peers: Peers) -> APIRouter:
    router = APIRouter()

    @router.websocket("/" + relay_path("{location}", "{host}"))
    async def line(
        _: OwnAgent,
        websocket: WebSocket,
        location: str,
        host: str,
        protocol: Annotated[int, Header(alias=PROTOCOL_HEADER)] = FIRST_PROTOCOL,
        former_names: Annotated[str, Header(alias=FORMER_NAMES_HEADER)] = "",
    ) -> None:
        refuse_if_stopping()
        await websocket.accept()
        socket, former = Incoming(websocket), frozenset(map(unquote, former_names.split(",")))
        with switchboard.holding(
            Line((location, host), socket, websocket.headers.get("authorization"), protocol, former)
        ):
            while await socket.receive() is not None:
                pass

    @router.websocket("/" + stream_path("{location}", "{host}", "{stream}"))
    async def stream(_: OwnAgent, websocket: WebSocket, location: str, host: str, stream: str) -> None:
        socket = Incoming(websocket)
        if awaited := switchboard.claim((location, host), stream):
            await websocket.accept()
            awaited.opened.set_result(socket)
            await awaited.finished.wait()
            return await socket.close()
        # Behind a load balancer, it may have been asked for by another replica.
        if FORWARDED not in websocket.headers and names.is_id(location) and names.is_id(stream):
            name = host if names.is_id(host) else check_host(host)
            path = stream_path(location.replace("%", "%25"), name.replace("%", "%25"), stream)
            async with aclosing(peers.connections(path, websocket.headers.get("authorization"))) as connections:
                async for connection in connections:
                    async with connection:
                        await websocket.accept()
                        await pipe(socket, Outgoing(connection))
                    return await socket.close()
        raise Refused(Code.NOT_FOUND, "nobody waits for this stream any more")

    return router
