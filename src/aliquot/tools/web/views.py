"""Each view's report, from what its viewer may see. It is served as JSON, or fills a template."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import NamedTuple

from aiohttp import web

from aliquot.kube.client import Ignoring
from aliquot.model.errors import UnavailableError
from aliquot.queries.history import HistorySource
from aliquot.tools.render.text import Report
from aliquot.tools.web.address import Address
from aliquot.tools.web.fleet import Fleet, colours_of, rows_of
from aliquot.tools.web.sources import Source
from aliquot.tools.web.viewers import NODES, PODS, QUOTAS, USAGE, Viewer

ROWS, BARS = 100, 200  # on a page
# Kubernetes cannot list the namespaces in which someone has a right, so each takes a review.
MOST_TRIED = 100


class Visit(NamedTuple):
    source: Source
    viewer: Viewer
    at: Address

    async def history(self) -> HistorySource:
        sees_all = await self.viewer.may(USAGE, None)
        return self.source.history if sees_all else self.source.tenants_history


class View(NamedTuple):
    report: Callable[[Visit], Awaitable[Report]]
    layout: Callable[[Report, Address], dict[str, object]]  # further values for its template


async def own_namespaces(source: Source, viewer: Viewer) -> list[str]:
    others = await source.namespaces()
    names = list(dict.fromkeys(filter(None, (viewer.home, *others))))[:MOST_TRIED]
    verdicts = await asyncio.gather(*(viewer.may(USAGE, name) for name in names))
    own = [name for name, is_allowed in zip(names, verdicts, strict=True) if is_allowed]
    return sorted(own, key=lambda name: name not in others)


async def _fleet(visit: Visit) -> Report:
    namespace = visit.at.namespace
    await visit.viewer.require(namespace, USAGE, *(() if namespace else (PODS, NODES)))
    return {**await _as_far_as_allowed(visit)}


def _fleet_layout(report: Report, at: Address) -> dict[str, object]:
    by = at.query.get("by", "node")
    page = at.page(rows_of(report["nodes"], report["teams"], by, at.query.get("find", "")), BARS)
    groups = groupby(page.items, lambda row: row.team or row.node["name"])
    pods = [pod for row in page.items for pod in row.pods]
    teams = (team["namespace"] for team in report["teams"])
    return {
        "by": by,
        "page": page,
        "groups": [list(rows) for _, rows in groups],
        "colours": colours_of((pod["name"] for pod in pods) if at.namespace else teams),
        "legend": sorted({pod["namespace"] for pod in pods}),
    }


async def _waiting(visit: Visit) -> Report:
    await visit.viewer.require(visit.at.namespace, PODS)
    bookings: Report = {**await visit.source.fleet(visit.at.namespace)}
    return {key: bookings[key] for key in ("simulated", "waiting", "resizing")}


async def _waste(visit: Visit) -> Report:
    source, viewer, at = visit
    await viewer.require(at.namespace, USAGE)
    waste, fleet = await source.waste(at.namespace), await source.fleet(at.namespace)
    skipped = fleet["skipped"] if at.namespace or await viewer.may(NODES, None) else []
    unknown = ["no agent has told what is in use yet; if that lasts, run `aliquot doctor`"]
    return {**waste, "skipped": skipped or unknown * (fleet["totals"]["usedMiB"] is None)}


async def _usage(visit: Visit) -> Report:
    _, viewer, at = visit
    await viewer.require(at.namespace, USAGE)
    history, by = await visit.history(), at.query.get("by") or "namespace"
    return {**await history.month(at.query.get("month"), by, at.namespace)}


async def _namespaces(visit: Visit) -> Report:
    source, viewer, _ = visit
    reports = []
    if source.has_all and await viewer.may(USAGE, None):
        reports.append(await source.fleet(None))
    else:
        for name in await own_namespaces(source, viewer):
            with Ignoring(403):
                reports.append(await source.fleet(name))
    teams = [team for report in reports for team in report["teams"]]
    teams.sort(key=lambda team: -team["bookedMiB"])
    return {"simulated": any(report["simulated"] for report in reports), "teams": teams}


async def _namespace(visit: Visit) -> Report:
    source, viewer, at = visit
    assert at.namespace
    report, quotas = await _in_detail(visit), None
    if await viewer.may(QUOTAS, at.namespace):
        with Ignoring(403):
            quotas = await source.quotas(at.namespace)
    return report | {"quotas": quotas}


async def _pod(visit: Visit) -> Report:
    source, _, at = visit
    report = await _in_detail(visit)
    del report["totals"]
    report |= {"name": at.pod, "waste": (await source.waste(at.namespace))["slices"]}
    lists = "slices", "waiting", "resizing", "waste"
    report |= {key: [each for each in report[key] if each["name"] == at.pod] for key in lists}
    past = report["timeline"]
    if not (report["slices"] or report["waiting"] or not past or past["pods"]):
        raise web.HTTPNotFound(
            text=f"no pod {at.pod} of namespace {at.namespace} has had a GPU in the last month; "
            "check its name"
        )
    return report


async def _in_detail(visit: Visit) -> Report:
    """The present is shown also while the history cannot be read."""
    _, viewer, at = visit
    assert at.namespace
    await viewer.require(at.namespace, USAGE)
    fleet = await _as_far_as_allowed(visit)
    slices = [
        {"namespace": at.namespace, "name": pod["name"], "node": node["name"], **piece}
        | {"gpu": {key: value for key, value in gpu.items() if key in ("index", "mig", "model")}}
        for node in fleet["nodes"]
        for gpu in node["gpus"]
        for pod in gpu["pods"]
        for piece in pod["slices"]
    ]
    slices.sort(key=lambda each: str(each["name"]))
    window, timeline, problem = at.query.get("window"), None, None
    history = await visit.history()
    try:
        timeline = await history.timeline(at.namespace, at.pod, window or "day")
        if at.pod and not (window or timeline["pods"]):  # It may have ended days ago.
            earlier = await history.timeline(at.namespace, at.pod, "month")
            timeline = earlier if earlier["pods"] else timeline
    except UnavailableError as error:
        problem = str(error)
    report: Report = {**fleet, "slices": slices}
    del report["nodes"], report["teams"]
    return report | {"timeline": timeline, "historyProblem": problem}


async def _as_far_as_allowed(visit: Visit) -> Fleet:
    source, viewer, at = visit
    fleet = await source.fleet(at.namespace)
    if await viewer.may(PODS, at.namespace):
        return fleet
    return fleet | {"waiting": [], "resizing": [], "totals": fleet["totals"] | {"waiting": None}}


def _paged(key: str) -> Callable[[Report, Address], dict[str, object]]:
    return lambda report, at: {"page": at.page(report[key], ROWS)}


VIEWS = {
    "fleet": View(_fleet, _fleet_layout),
    "waiting": View(_waiting, _paged("waiting")),
    "waste": View(_waste, _paged("slices")),
    "usage": View(_usage, _paged("rows")),
    "namespaces": View(_namespaces, _paged("teams")),
    "namespace": View(_namespace, _paged("slices")),
    "pod": View(_pod, _paged("slices")),
}
