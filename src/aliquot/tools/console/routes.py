"""The history's reports, for whoever has a usage token. A namespace's token shows only that one."""

from collections.abc import Mapping

from aiohttp import web

from aliquot.history.reading import LocalHistory
from aliquot.model.endpoint import HISTORY_PATH
from aliquot.model.errors import AliquotError, BadInputError
from aliquot.serving.access import Access
from aliquot.serving.fair_queue import Caller, FairQueue
from aliquot.serving.http import json_response

WAIT_SECONDS = 6.0


class HistoryRoutes:
    def __init__(
        self, access: Access, history: LocalHistory, tenants_history: LocalHistory
    ) -> None:
        self._access = access
        self._history = history
        self._tenants_history = tenants_history
        self._turns = FairQueue()  # A namespace that asks without end delays only itself.

    def routes(self) -> list[web.RouteDef]:
        return [web.get(HISTORY_PATH + "/{report:month|timeline|peaks|recording}", self._answer)]

    async def _answer(self, request: web.Request) -> web.Response:
        scope = await self._access.check_usage(request)
        namespace = request.query.get("namespace") or scope.namespace
        if scope.namespace not in (None, namespace):
            raise web.HTTPForbidden(text=f"this token is for namespace {scope.namespace} alone")
        if not await self._turns.acquire(Caller(scope.audience, ""), WAIT_SECONDS):
            raise web.HTTPServiceUnavailable(text="too many reports are being made; try again")
        try:
            name = request.match_info["report"]
            history = self._tenants_history if scope.namespace else self._history
            return json_response(await _report(history, name, namespace, request.query))
        except AliquotError as error:
            status = 400 if isinstance(error, BadInputError) else 503
            return web.json_response({"message": str(error)}, status=status)
        finally:
            self._turns.release(0)


async def _report(
    history: LocalHistory, name: str, namespace: str | None, query: Mapping[str, str]
) -> object:
    if name == "month":
        return await history.month(query.get("month"), query.get("by", ""), namespace)
    if name == "timeline":
        return await history.timeline(namespace or "", query.get("pod"), query.get("window", ""))
    if name == "peaks":
        return await history.peaks(namespace)
    return await history.recording()
