"""Puts `aliquot console` together."""

import logging
from contextlib import closing, nullcontext
from pathlib import Path
from typing import NamedTuple

from aliquot.history.store import History
from aliquot.kube.client import Client
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.kube.transport import AiohttpTransport
from aliquot.serving.access import Access
from aliquot.serving.status import Address, Status
from aliquot.tools.console.console import Console
from aliquot.tools.console.page import PageSettings, serving_page
from aliquot.tools.console.routes import HistoryRoutes

log = logging.getLogger(__name__)


class ConsoleSettings(NamedTuple):
    cluster: ClusterChoice
    own_namespace: str
    address: Address
    history_file: Path
    interval: float
    page: PageSettings | None = None


async def run_console(settings: ConsoleSettings) -> None:
    status = Status("it has not listed the cluster's pods yet")
    with closing(History(settings.history_file)) as history:
        async with Client(settings.cluster, AiohttpTransport) as client:
            console = Console(client, settings.own_namespace, history)
            access = Access(client, settings.own_namespace)
            routes = HistoryRoutes(access, console.history, console.tenants_history).routes()
            async with status.serving(settings.address, access, routes):
                await console.sync()
                log.info("recording %d pods in %s", len(console.pods), history.path)
                async with serving_page(console, settings.page) if settings.page else nullcontext():
                    status.why_not_ready = ""
                    await console.run(settings.interval)
