"""The web page, on what the console holds anyway."""

from contextlib import AbstractAsyncContextManager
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


def serving_page(console: Console, settings: PageSettings) -> AbstractAsyncContextManager[int]:
    def held() -> Snapshot:
        nodes = [node.live for node in console.nodes.values()]
        return Snapshot(nodes, list(console.pods.values()), console.usage)

    source = ClusterSource(console.client, console.own_namespace, console.history, held)
    routes = Site(source, ClusterGate(console.client, settings.proxy_password)).routes()
    return listening(routes, settings.host, settings.port, self_signed_tls(), is_tls_optional=True)
