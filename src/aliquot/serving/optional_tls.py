"""TLS and plain HTTP on one port, so that a health check needs no change and no certificate."""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import cast

FIRST_BYTE_SECONDS = 10.0
_HANDSHAKE = b"\x16"  # how a TLS connection begins, and no HTTP request does

_starting: set[asyncio.Task[None]] = set()  # The loop holds its tasks only weakly.


class OptionalTls(asyncio.Protocol):
    """Hands a new connection to `serve`, within TLS if the client begins with that."""

    def __init__(self, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext) -> None:
        self._serve = serve
        self._tls = tls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # A transport cannot peek at a byte, so we go on with a copy of its socket.
        with suppress(OSError):  # No descriptor is left.
            task = asyncio.create_task(self._hand_over(transport.get_extra_info("socket").dup()))
            _starting.add(task)
            task.add_done_callback(_starting.discard)
        cast(asyncio.Transport, transport).abort()

    async def _hand_over(self, connection: socket.socket) -> None:
        try:
            tls = self._tls if await _first_byte(connection) == _HANDSHAKE else None
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(self._serve, connection, ssl=tls)
        except OSError:  # The client has left, stayed silent or failed its handshake.
            connection.close()


async def _first_byte(connection: socket.socket) -> bytes:
    loop, has_come = asyncio.get_running_loop(), asyncio.Event()
    connection.setblocking(False)
    loop.add_reader(connection.fileno(), has_come.set)
    try:
        async with asyncio.timeout(FIRST_BYTE_SECONDS):
            await has_come.wait()
    finally:
        loop.remove_reader(connection.fileno())
    return connection.recv(1, socket.MSG_PEEK)
