"""The web page, on what the console holds anyway."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aliquot.serving.http import listening
from aliquot.serving.status import self_signed_tls
from aliquot.tools.console.console import Console
from aliquot.tools.web.cluster import ClusterSource
from aliquot.tools.web.routes import Site
from aliquot.tools.web.sign_in import ClusterGate
from aliquot.tools.web.sources import Snapshot


class PageSettings(NamedTuple):
    host: str | None
    port: int
    proxy_password: str


@asynccontextmanager
async def serving_page(console: Console, settings: PageSettings) -> AsyncIterator[None]:
    def held() -> Snapshot:
        nodes = [node.live for node in console.nodes.values()]
        return Snapshot(nodes, list(console.pods.values()), console.usage)

    source = ClusterSource(console.client, console.own_namespace, console.history, held)
    source.tenants_history, source.creation_of = console.tenants_history, console.creation_of
    routes = Site(source, ClusterGate(console.client, settings.proxy_password)).routes()
    async with (
        source.kept_ready(),
        listening(routes, settings.host, settings.port, self_signed_tls(), is_tls_optional=True),
    ):
        yield
