"""Listening for HTTP."""

import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp import web

from aliquot.model.errors import BadInputError, UnavailableError

T = TypeVar("T")

# A review holds an object twice, and the API server takes objects of up to 3 MiB.
LARGEST_BODY_BYTES = 8 << 20


@asynccontextmanager
async def listening(
    routes: Iterable[web.RouteDef], host: str | None, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Yields the port. Any answer on /healthz shows that the event loop turns."""
    application = web.Application(client_max_size=LARGEST_BODY_BYTES)
    application.add_routes([*routes, web.get("/healthz", _healthy)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            raise UnavailableError(
                f"cannot listen on port {port}: {error.strerror}; choose another port or address"
            ) from error
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def load_certificate(folder: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    except OSError as error:
        raise BadInputError(
            f"{folder}: no usable certificate ({error.strerror}); "
            "put tls.crt and tls.key there, as in a kubernetes.io/tls Secret"
        ) from error
    return context


async def read_json(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=str(error)) from error


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


async def _healthy(request: web.Request) -> web.Response:
    return web.Response(text="ok")
