"""Reaches the nodes' agents through the API server, which needs no route to the nodes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar
from urllib.parse import quote

from aliquot.kube.client import ApiError, Client, Object, object_path
from aliquot.kube.reviews import request_usage_token
from aliquot.model.endpoint import USAGE_PATH, USAGE_PROXY, Endpoint
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.tokens import USAGE_TOKEN_HEADER, USAGE_TOKEN_SECONDS, UsageScope

N = TypeVar("N")
T = TypeVar("T")

MOST_AT_ONCE = 32
UPGRADE_REQUIRED = 426
_RENEWAL_SECONDS = USAGE_TOKEN_SECONDS / 2
_RETRY_SECONDS = 2.0


async def in_turns(call: Callable[[N], Awaitable[T]], nodes: Iterable[N]) -> list[T]:
    """As `gather`, for a call to each node of a large cluster."""
    turns = asyncio.Semaphore(MOST_AT_ONCE)

    async def take_turn(node: N) -> T:
        async with turns:
            return await call(node)

    return await asyncio.gather(*map(take_turn, nodes))


class Agents:
    """They are shown a usage token, and never the user's own credential."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._tokens: dict[tuple[str, UsageScope], tuple[float, asyncio.Task[str]]] = {}

    async def usage(self, node: str, endpoint: Endpoint) -> Object:
        """Of every namespace."""
        if not endpoint.tls:
            raise ApiError(UPGRADE_REQUIRED, "it is of an earlier release; finish the upgrade")
        path = object_path("nodes", "")
        if endpoint.pod:
            path = object_path("pods", "", endpoint.namespace)
        path += f"https:{quote(endpoint.pod or node, safe='')}:{endpoint.port}/proxy{USAGE_PATH}"
        return await self._get(path, endpoint.namespace or DEFAULT_NAMESPACE, UsageScope(None))

    async def usage_of_namespace(self, node: str, namespace: str, own_namespace: str) -> Object:
        """For someone who may neither list nodes nor reach aliquot's pods."""
        path = f"{USAGE_PROXY}/proxy{USAGE_PATH}/{quote(node, safe='')}"
        return await self.through_service(path, own_namespace, UsageScope(namespace))

    async def through_service(self, path: str, own_namespace: str, scope: UsageScope) -> Object:
        services = object_path("services", "", own_namespace)
        return await self._get(services + path, own_namespace, scope)

    async def _get(self, path: str, own_namespace: str, scope: UsageScope) -> Object:
        token = await asyncio.shield(self._token(own_namespace, scope))  # Others wait for it too.
        return await self._client.get(path, {USAGE_TOKEN_HEADER: token})

    def _token(self, own_namespace: str, scope: UsageScope) -> asyncio.Task[str]:
        """All nodes share one, or one refusal. The wall clock also runs while a laptop sleeps."""
        key = own_namespace, scope
        if key in self._tokens:
            asked_at, token = self._tokens[key]
            has_failed = token.done() and token.exception()
            if time.time() - asked_at < (_RETRY_SECONDS if has_failed else _RENEWAL_SECONDS):
                return token
        token = asyncio.create_task(self._request(own_namespace, scope))
        self._tokens[key] = time.time(), token
        return token

    async def _request(self, own_namespace: str, scope: UsageScope) -> str:
        try:
            return await request_usage_token(self._client, own_namespace, scope.audience)
        except ApiError as error:
            if error.status not in (403, 404) or "ValidatingAdmissionPolicy" in str(error):
                raise
            raise ApiError(
                error.status,
                f"namespace {own_namespace} gives out no usage tokens; if aliquot runs elsewhere, "
                "pass --aliquot-namespace, or else upgrade its chart",
            ) from error
