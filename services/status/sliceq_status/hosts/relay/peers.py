"""The other status replicas, one of which may hold an agent's socket."""

import asyncio
import socket
import ssl
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import structlog
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from sliceq.model.errors import SliceqError
from sliceq.runtime.web import WEBSOCKET_MESSAGE_BYTES

FORWARDED = "sliceq-forwarded"
"""A replica passes nothing on that comes with this header."""
_CONNECT_SECONDS = 2

_log = structlog.get_logger()


class Peers:
    """They are called with the caller's own token, so replicas need not trust each other with anything more."""

    def __init__(self, urls: Sequence[str], authority: Path | None) -> None:
        self._urls = list(map(urlsplit, urls))
        try:
            self._trust = ssl.create_default_context(cafile=authority) if urls else None
        except OSError as error:
            raise SliceqError(f"--peer-ca: {authority} is not a certificate in PEM ({error})") from None

    def __bool__(self) -> bool:
        return bool(self._urls)

    async def connections(self, path: str, authorization: str | None) -> AsyncGenerator[ClientConnection, None]:
        """To each that takes one, in turn. A name stands for all of its addresses, and this replica may be one."""
        headers = {FORWARDED: "1", **({"authorization": authorization} if authorization else {})}
        for url in self._urls:
            is_secure = url.scheme == "https"
            for address in await _addresses(url.hostname):
                try:
                    connection = await connect(
                        f"{'wss' if is_secure else 'ws'}://{url.netloc}/sliceq/v1/{path}",
                        host=address,
                        ssl=self._trust if is_secure else None,
                        additional_headers=headers,
                        proxy=None,
                        compression=None,
                        max_size=WEBSOCKET_MESSAGE_BYTES,
                        open_timeout=_CONNECT_SECONDS,
                        close_timeout=_CONNECT_SECONDS,
                        ping_timeout=None,  # a slow reader holds up pongs too
                    )
                except (OSError, WebSocketException) as error:
                    if not (isinstance(error, InvalidStatus) and error.response.status_code == 404):
                        _log.warning("a peer cannot be reached", peer=url.netloc, address=address, cause=str(error))
                else:
                    yield connection


async def _addresses(host: str | None) -> list[str]:
    with suppress(OSError):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
    _log.warning("a peer's name has no address", peer=host)
    return []
