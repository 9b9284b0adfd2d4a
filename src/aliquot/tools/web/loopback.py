"""Serves the page to the person who started the command."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from aliquot.serving.http import listening
from aliquot.tools.render.output import tell
from aliquot.tools.web.routes import Site
from aliquot.tools.web.sources import Source
from aliquot.tools.web.viewers import LOOPBACK, LoopbackGate


async def serve_on_loopback(
    source: Source,
    gate: LoopbackGate,
    port: int,
    keep_current: Callable[[], Awaitable[None]],
    namespace: str | None = None,
) -> None:
    """No browser is started, since other users could read the token in its command line."""
    async with source.kept_ready(), listening(Site(source, gate).routes(), LOOPBACK, port) as port:
        query = {"namespace": namespace} if namespace else {}
        print(f"http://{LOOPBACK}:{port}/?{urlencode(query | {'token': gate.secret})}", flush=True)
        tell("Open this link, and keep it to yourself. Ctrl-C ends the page.")
        await keep_current()
