"""A server's status port: health and readiness for anyone, and metrics for whom RBAC allows."""

import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from aiohttp import web
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest

from aliquot.model.endpoint import METRICS_PATH
from aliquot.model.errors import UnavailableError
from aliquot.serving.access import Access
from aliquot.serving.http import listening
from aliquot.serving.self_signed import self_signed
from aliquot.serving.tls import Identity

log = logging.getLogger(__name__)

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_CERTIFICATE_LIFETIME = timedelta(days=3650)  # It is kept in memory, and ends with the process.


class Address(NamedTuple):
    host: str | None
    port: int
    is_chosen: bool  # by a person, who then counts on it


def self_signed_tls() -> ssl.SSLContext:
    identity = Identity()
    identity.present(self_signed("aliquot", datetime.now(UTC), _CERTIFICATE_LIFETIME))
    return identity.context


class Status:
    def __init__(self, why_not_ready: str) -> None:
        self.why_not_ready = why_not_ready
        self._readiness = web.get("/readyz", self._ready)
        self.registry = CollectorRegistry(auto_describe=False)
        ProcessCollector(registry=self.registry)
        self._durations = Histogram(
            "aliquot_operation_duration_seconds",
            "How long each operation takes: admit, filter, prioritize, preempt and bind in "
            "control; prepare, guard and scrub in the agent",
            ["operation"],
            buckets=_BUCKETS,
            registry=self.registry,
        )

    def timer(self, operation: str) -> Callable[[float], None]:
        return self._durations.labels(operation).observe

    def timing(self, operation: str) -> AbstractContextManager[object]:
        return self._durations.labels(operation).time()

    def timed(self, routes: Iterable[web.RouteDef]) -> list[web.RouteDef]:
        """Each path is an operation. They come with /readyz."""
        timed = (web.route(r.method, r.path, partial(self._timed, r)) for r in routes)
        return [*timed, self._readiness]

    @asynccontextmanager
    async def serving(
        self, address: Address, access: Access, routes: Iterable[web.RouteDef] = ()
    ) -> AsyncIterator[int]:
        """Yields the port. Tenants matter more than metrics, so a default port may give way."""
        metrics = web.get(METRICS_PATH, partial(self._metrics, access))
        listen = partial(
            listening,
            [*routes, self._readiness, metrics],
            tls=self_signed_tls(),
            is_tls_optional=True,
        )
        async with AsyncExitStack() as stack:
            try:
                port = await stack.enter_async_context(listen(address.host, address.port))
            except UnavailableError as error:
                if address.is_chosen:
                    raise
                port = await stack.enter_async_context(listen(address.host or "0.0.0.0", 0))
                log.warning("%s; metrics and health are on port %d instead", error, port)
            yield port

    async def _timed(self, route: web.RouteDef, request: web.Request) -> web.StreamResponse:
        with self.timing(route.path.strip("/")):
            return await route.handler(request)

    async def _ready(self, request: web.Request) -> web.Response:
        reason = self.why_not_ready
        return web.Response(status=503 if reason else 200, text=reason or "ok")

    async def _metrics(self, access: Access, request: web.Request) -> web.Response:
        await access.check_metrics(request)
        return web.Response(
            body=generate_latest(self.registry), headers={"Content-Type": _TEXT_FORMAT}
        )
