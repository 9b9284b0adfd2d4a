"""Serves this node's usage, and relays a request for another node's.

A tenant may reach only the Service of the agents, and so cannot choose which of them it asks.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable

import aiohttp
from aiohttp import web

from aliquot.enforce.guard.history import Report
from aliquot.kube.client import ApiError, Client, Object, Selection
from aliquot.model.endpoint import USAGE_PATH, USAGE_SERVICE
from aliquot.model.tokens import USAGE_TOKEN_HEADER
from aliquot.queries.usage import seen_by
from aliquot.serving.access import Access
from aliquot.serving.http import json_response

log = logging.getLogger(__name__)

# However often tenants ask, we list the agents and make the report no more often than this.
ADDRESS_SECONDS = 5.0
REPORT_SECONDS = 1.0
RELAY_SECONDS = 5.0


class UsageRoutes:
    def __init__(
        self, access: Access, node: str, usage: Callable[[], Report], others: "OtherAgents"
    ) -> None:
        self._access = access
        self._node = node
        self._usage = usage
        self._others = others
        self._recent: tuple[float, Report] = -math.inf, {}

    def routes(self) -> list[web.RouteDef]:
        return [web.get(path, self._answer) for path in (USAGE_PATH, USAGE_PATH + "/{node}")]

    async def _answer(self, request: web.Request) -> web.Response:
        scope = await self._access.check_usage(request)
        node = request.match_info.get("node", self._node)
        if node != self._node:
            return await self._others.ask(node, request.headers[USAGE_TOKEN_HEADER])
        if scope.namespace is None:
            return json_response(self._usage())
        if time.monotonic() - self._recent[0] > REPORT_SECONDS:
            self._recent = time.monotonic(), self._usage()
        return json_response(seen_by(scope.namespace, self._recent[1]))


class OtherAgents:
    def __init__(self, client: Client, own_namespace: str) -> None:
        self._client = client
        self._selection = Selection(
            "endpointslices",
            namespace=own_namespace,
            api="/apis/discovery.k8s.io/v1",
            labels=f"kubernetes.io/service-name={USAGE_SERVICE}",
        )
        self._urls: dict[str, str] = {}
        self._listed_at = -math.inf
        self._listing = asyncio.Lock()

    async def ask(self, node: str, token: str) -> web.Response:
        """That agent reviews the token itself, so one agent has no rights at another."""
        await self._refresh()
        if node not in self._urls:
            raise web.HTTPNotFound(text="no agent is known to run on that node")
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(RELAY_SECONDS)) as session,
                session.get(
                    self._urls[node],
                    headers={USAGE_TOKEN_HEADER: token},
                    ssl=False,  # TLS with any certificate, as from the API server's proxy
                    allow_redirects=False,
                ) as answer,
            ):
                body = await answer.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise web.HTTPBadGateway(
                text=f"another agent cannot reach it ({type(error).__name__}); let an upgrade "
                "finish, and let the agents reach each other's port"
            ) from error
        return web.Response(status=answer.status, body=body, content_type=answer.content_type)

    async def _refresh(self) -> None:
        async with self._listing:
            if time.monotonic() - self._listed_at < ADDRESS_SECONDS:
                return
            try:
                slices, _ = await self._client.list(self._selection, _urls_by_node)
                self._urls = {node: url for each in slices for node, url in each.items()}
            except ApiError as error:
                log.warning("cannot find the other agents: %s", error)
                self._urls = {}  # An old address may by now be a tenant's.
            self._listed_at = time.monotonic()


def _urls_by_node(raw: Object) -> dict[str, str]:
    host = "[{}]" if raw["addressType"] == "IPv6" else "{}"
    return {
        endpoint["nodeName"]: (
            f"https://{host.format(endpoint['addresses'][0])}:{port['port']}{USAGE_PATH}"
        )
        for port in raw.get("ports") or ()
        for endpoint in raw.get("endpoints") or ()
        if "nodeName" in endpoint
    }
