"""Keeps the device plugin registered through restarts of the kubelet."""

import asyncio
import logging
import secrets
from pathlib import Path

import grpc

from aliquot.agent.changes import Changes
from aliquot.agent.kubelet.api import VERSION, encode
from aliquot.agent.kubelet.plugin import OPTIONS, DevicePlugin
from aliquot.model.names import SEAT

log = logging.getLogger(__name__)

KUBELET_SOCKET = "kubelet.sock"
# A restarted kubelet admits its pods again at once, and fails those whose plugin is missing.
KUBELET_POLL_SECONDS = 0.01
RETRY_SECONDS = 0.2
# A kubelet may accept us and never ask for the seats: it dies, or it drops the new connection
# while it clears away the last one. Nothing else tells us of that.
LISTING_SECONDS = 5.0


async def stay_registered(plugin: DevicePlugin, changes: Changes) -> None:
    while True:
        await _wait_for_kubelet(plugin.folder / KUBELET_SOCKET)
        try:
            await _serve_one_kubelet(plugin, changes)
        except TimeoutError:
            log.warning("the kubelet has not asked for the seats; registering again")
        except (grpc.RpcError, RuntimeError) as error:
            details = error.details() if isinstance(error, grpc.aio.AioRpcError) else error
            log.warning("cannot register with the kubelet: %s", details)
            await asyncio.sleep(RETRY_SECONDS)


async def _wait_for_kubelet(socket: Path) -> None:
    """A starting kubelet deletes every plugin's socket before it listens, so ours comes after."""
    while True:
        try:
            _, connection = await asyncio.open_unix_connection(str(socket))
        except OSError:
            await asyncio.sleep(KUBELET_POLL_SECONDS)
        else:
            connection.close()
            return


async def _serve_one_kubelet(plugin: DevicePlugin, changes: Changes) -> None:
    for earlier in plugin.folder.glob("aliquot*.sock"):
        earlier.unlink(missing_ok=True)
    # Newer kubelets refuse a path that they still know, and then serve none until they restart.
    socket = plugin.folder / f"aliquot-{secrets.token_hex(4)}.sock"
    plugin.kubelet_came.clear()
    plugin.kubelet_left.clear()
    server = grpc.aio.server(handlers=[plugin.handler()])
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    try:
        await _register(plugin.folder / KUBELET_SOCKET, socket.name)
        async with asyncio.timeout(LISTING_SECONDS):
            await plugin.kubelet_came.wait()
        log.info("registered %s with the kubelet", SEAT)
        plugin.is_registered = True
        changes.notify()
        await plugin.kubelet_left.wait()
        log.info("the kubelet went away")
    finally:
        plugin.is_registered = False
        changes.notify()
        await server.stop(grace=None)


async def _register(kubelet: Path, endpoint: str) -> None:
    # Go's server refuses the authority that gRPC derives from a socket's path.
    options = [("grpc.default_authority", "localhost"), ("grpc.enable_http_proxy", 0)]
    request = encode(
        "RegisterRequest", version=VERSION, endpoint=endpoint, resource_name=SEAT, options=OPTIONS
    )
    async with grpc.aio.insecure_channel(f"unix:{kubelet}", options) as channel:
        await channel.unary_unary(f"/{VERSION}.Registration/Register")(request, timeout=15)
