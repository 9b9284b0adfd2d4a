"""The page's addresses.

A view's own address gives only a frame, which anyone may have. Its script then fetches the content
from below /api/v1/, where each report comes as JSON, or with `format=html` as that page.
"""

import re
from functools import partial
from importlib import resources
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

from aliquot.kube.client import ApiError
from aliquot.model.errors import AliquotError, BadInputError
from aliquot.queries.history import MonthUsage
from aliquot.serving.http import json_response
from aliquot.tools.render.page import templates
from aliquot.tools.render.text import Report
from aliquot.tools.usage.text import gaps_text, unmeasured_text, usage_csv
from aliquot.tools.web.address import API, Address
from aliquot.tools.web.charts import compute_chart, memory_chart
from aliquot.tools.web.formats import FORMATS
from aliquot.tools.web.sources import Source
from aliquot.tools.web.viewers import USAGE, Gate, Viewer
from aliquot.tools.web.views import VIEWS, Visit, own_namespaces

_PATHS = {
    **{view: view for view in ("fleet", "waiting", "waste", "usage", "namespaces")},
    "namespace": "namespaces/{namespace}",
    "pod": "namespaces/{namespace}/pods/{pod}",
}
_ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src-attr 'unsafe-inline'; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_QUERY = ("namespace", "by", "find", "month", "window", "page")
_NAMESPACE = re.compile("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


class Site:
    def __init__(self, source: Source, gate: Gate) -> None:
        self._source = source
        self._gate = gate
        self._templates = templates()
        self._templates.filters.update(
            FORMATS, memory_chart=memory_chart, compute_chart=compute_chart, gaps_text=gaps_text
        )
        self._templates.filters["unmeasured_text"] = unmeasured_text

    def routes(self) -> list[web.RouteDef]:
        handlers: dict[str, Handler] = {"/": partial(self._frame, "fleet")}
        for view, path in _PATHS.items():
            handlers[f"/{path}"] = partial(self._frame, view)
            handlers[f"/{API}{path}"] = partial(self._content, view)
        handlers |= {f"/static/{name}": partial(_asset, name) for name in _ASSETS}
        gets = (web.get(path, partial(self._guarded, each)) for path, each in handlers.items())
        return [*gets, *self._gate.routes()]

    async def _guarded(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        self._gate.check_connection(request)
        response = await handler(request)
        response.headers.update(_HEADERS)
        is_data = request.path.startswith(f"/{API}")
        response.headers["Cache-Control"] = "no-store" if is_data else "no-cache"
        return response

    async def _frame(self, view: str, request: web.Request) -> web.Response:
        return self._page("loading", at=_address(view, request), viewer=None, report=None)

    async def _content(self, view: str, request: web.Request) -> web.Response:
        at, viewer, form = _address(view, request), None, request.query.get("format", "json")
        try:
            viewer = await self._gate.viewer(request)
            _check(at, form)
            if form == "html":
                return await self._html(Visit(self._source, viewer, at))
            report = await VIEWS[view].report(Visit(self._source, viewer, at))
            return _csv(report) if form == "csv" else json_response(report)
        except web.HTTPError as error:
            status, message = error.status, error.text
        except AliquotError as error:
            status, message = _status_of(error), str(error)
        answer = json_response({"error": message})
        if form == "html":
            told = {"status": status, "message": message, "takes_tokens": self._gate.takes_tokens}
            answer = self._page("problem", at=at, viewer=viewer, report=None, **told)
        answer.set_status(status)
        return answer

    async def _html(self, visit: Visit) -> web.Response:
        """Someone who may not see everything begins in a namespace of their own."""
        source, viewer, at = visit
        sees_all = source.has_all and await viewer.may(USAGE, None)
        if not (sees_all or at.namespace or at.view == "namespaces"):
            own = next(iter(await own_namespaces(source, viewer)), None)
            at = at._replace(namespace=own, query={**at.query, "namespace": own or ""})
        view = VIEWS[at.view]
        report = await view.report(visit._replace(at=at))
        values = view.layout(report, at) | {"sees_all": sees_all}
        return self._page(at.view, at=at, viewer=viewer, report=report, **values)

    def _page(
        self, name: str, at: Address, viewer: Viewer | None, report: Report | None, **values: object
    ) -> web.Response:
        template = self._templates.get_template(f"web/templates/{name}.html")
        text = template.render(values, at=at, viewer=viewer, report=report)
        return web.Response(text=text, content_type="text/html")


def _address(view: str, request: web.Request) -> Address:
    query = {key: request.query[key].strip() for key in _QUERY if request.query.get(key)}
    namespace = request.match_info.get("namespace") or query.get("namespace") or None
    path = request.rel_url.raw_path.removeprefix("/").removeprefix(API)
    pod = request.match_info.get("pod")
    return Address(view, "" if view == "fleet" else path, query, namespace, pod)


def _check(at: Address, form: str) -> None:
    forms = ("json", "html", "csv")[: 2 + (at.view == "usage")]
    if form not in forms:
        raise BadInputError(f"format: {form[:40]!r} is not served; write {' or '.join(forms)}")
    if at.namespace and not _NAMESPACE.fullmatch(at.namespace):
        raise BadInputError(
            f"{at.namespace[:80]!r} is no namespace; write small letters, digits and hyphens"
        )


def _status_of(error: AliquotError) -> int:
    """The API server's 401 is about the kubeconfig, so signing in here would not mend it."""
    if isinstance(error, BadInputError):
        return 400
    return 403 if isinstance(error, ApiError) and error.status == 403 else 503


def _csv(report: Report) -> web.Response:
    saving = {"Content-Disposition": f'attachment; filename="aliquot-usage-{report["month"]}.csv"'}
    text = usage_csv(cast(MonthUsage, report))
    return web.Response(text=text, content_type="text/csv", headers=saving)


async def _asset(name: str, request: web.Request) -> web.Response:
    text = resources.files(__package__).joinpath("static", name).read_text("utf-8")
    return web.Response(text=text, content_type=_ASSETS[name])
