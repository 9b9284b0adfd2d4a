"""Listening for HTTP."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from aliquot.model.errors import UnavailableError
from aliquot.serving.optional_tls import OptionalTls

T = TypeVar("T")

# A review holds an object twice, and the API server takes objects of up to 3 MiB.
LARGEST_BODY_BYTES = 8 << 20
_BACKLOG = 128


@asynccontextmanager
async def listening(
    routes: Iterable[web.RouteDef],
    host: str | None,
    port: int,
    tls: ssl.SSLContext | None = None,
    drain_seconds: float = 0,
    is_tls_optional: bool = False,
) -> AsyncIterator[int]:
    """Yields the port. Any answer on /healthz shows that the event loop turns.

    At the end it goes on for `drain_seconds`, and closes each connection after its answer. A client
    that keeps its connection would otherwise lose the request that it sends as we stop.
    """
    is_draining = False

    @web.middleware
    async def send_clients_away(request: web.Request, handler: Handler) -> web.StreamResponse:
        response = await handler(request)
        if is_draining:
            response.force_close()
        return response

    application = web.Application(
        client_max_size=LARGEST_BODY_BYTES, middlewares=[send_clients_away] * bool(drain_seconds)
    )
    application.add_routes([*routes, web.get("/healthz", _healthy)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    assert runner.server
    serve: Callable[[], asyncio.Protocol] = runner.server
    if tls and is_tls_optional:
        serve, tls = partial(OptionalTls, serve, tls), None
    try:
        try:
            server = await asyncio.get_running_loop().create_server(
                serve, host, port, ssl=tls, backlog=_BACKLOG
            )
        except OSError as error:
            raise UnavailableError(
                f"cannot listen on port {port}: {error.strerror}; choose another port or address"
            ) from error
        with closing(server):
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                is_draining = True
                await asyncio.sleep(drain_seconds)
    finally:
        await runner.cleanup()


async def read_json(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=str(error)) from error


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


async def _healthy(request: web.Request) -> web.Response:
    return web.Response(text="ok")
