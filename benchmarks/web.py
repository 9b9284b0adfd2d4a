"""How soon headless Chromium shows a large fleet. The API server and the agents are stand-ins."""

import asyncio
import json
import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from aliquot.model.codec import encode
from aliquot.model.endpoint import Endpoint
from aliquot.model.names import ASSIGNMENT_ANNOTATION, ENDPOINT_ANNOTATION
from aliquot.serving.http import json_response, listening
from aliquot.tools.web.viewers import LOOPBACK
from benchmarks.footprint import running_pod
from benchmarks.processes import peak_mib
from benchmarks.stand_in import Api, Object, free_port, write_credentials
from tests.cluster.sandbox.paper import eight_cards
from tests.support.browser import chromium, serving, visiting
from tests.support.commands import ALIQUOT, eventually

NODES, SLICES = 625, 20_000
MOST_SECONDS = 2.0
_FURTHER_VIEWS = ("?by=team", "?namespace=team-7", "waste", "namespaces")


class _Cluster(Api):
    """Everyone may see everything. Every fifth slice is idle."""

    def __init__(self) -> None:
        super().__init__(NODES, SLICES, lambda number: running_pod(number, NODES))
        self.answers = 0
        self._usage = [json.dumps(_usage_of(node)) for node in range(NODES)]

    def node(self, number: int) -> Object:
        made = super().node(number)
        made["metadata"]["annotations"][ENDPOINT_ANNOTATION] = encode(Endpoint(port=1, tls=True))
        return made

    async def answer(self, call: web.Request) -> web.StreamResponse:
        if agent := re.search(r"/https:n(\d+):1/proxy", call.path):
            self.answers += 1
            return web.Response(text=self._usage[int(agent[1])], content_type="application/json")
        if "/services/" in call.path:
            raise web.HTTPNotFound()
        if call.method == "POST":
            user = {"authenticated": True, "user": {"username": "admin"}}
            return json_response({"status": user | {"token": "any", "allowed": True}})
        return await super().answer(call)


def first_view(folder: Path) -> tuple[list[list[str]], bool]:
    measured = asyncio.run(_beside_the_api(folder))
    rows = [[f"WEB PAGE ({8 * NODES:,} cards, {SLICES:,} slices)", "ALIQUOT WEB", "CONSOLE"]]
    rows += ([what, *(f"{each[what]:.2f}" for each in measured)] for what in measured[0])
    rows.append(["target for the first view, s", *[f"under {MOST_SECONDS}"] * 2])
    return rows, all(each["first view, s"] < MOST_SECONDS for each in measured)


async def _beside_the_api(folder: Path) -> list[dict[str, float]]:
    api = _Cluster()
    async with listening([web.route("*", "/{path:.*}", api.answer)], LOOPBACK, 0) as port:
        write_credentials(folder, port)
        return [await asyncio.to_thread(each, folder, api) for each in (_laptop, _console)]


def _laptop(folder: Path, api: _Cluster) -> dict[str, float]:
    began = time.monotonic()
    with serving(ALIQUOT, "web", f"--kubeconfig={folder}/kubeconfig") as (link, server):
        return {"start, s": time.monotonic() - began} | _views(link, {}, server.pid)


def _console(folder: Path, api: _Cluster) -> dict[str, float]:
    began, port, api.answers = time.monotonic(), free_port(), 0
    flags = f"--kubeconfig={folder}/kubeconfig", f"--history={folder}/web.db", f"--web-port={port}"
    address = f"--http-host={LOOPBACK}", f"--http-port={free_port()}"
    with subprocess.Popen([ALIQUOT, "console", *flags, *address]) as server:
        try:
            eventually(lambda: api.answers >= NODES, seconds=300)
            start = {"start, s": time.monotonic() - began}
            headers = {"Authorization": "Bearer any"}
            return start | _views(f"http://{LOOPBACK}:{port}/", headers, server.pid)
        finally:
            server.kill()


def _views(link: str, headers: dict[str, str], pid: int) -> dict[str, float]:
    """From the navigation until the content is laid out. Nothing has asked the server before."""
    with (
        chromium() as browser,
        visiting(browser, "about:blank", extra_http_headers=headers) as page,
    ):

        def show(address: str) -> None:
            page.goto(address)
            page.wait_for_selector("main :is(.bar a, td)")

        times = {"first view, s": _seconds(lambda: show(link))}
        assert (
            f"{8 * NODES:,}" in page.inner_text(".tiles") and page.locator(".bar a").count() == 800
        )
        page.wait_for_selector(".tiles >> text=/[0-9] TiB in use/")
        for view in _FURTHER_VIEWS:
            times[f"then /{view}, s"] = _seconds(partial(show, link.partition("?")[0] + view))
    return times | {"server's peak memory, MiB": peak_mib(pid)}


def _seconds(work: Callable[[], None]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def _usage_of(node: int) -> Object:
    cards: dict[str, Object] = {
        gpu.uuid: {**gpu.identity_report(), "withheld": None, "blind": None, "tenants": []}
        | {"usedMiB": 3600, "usedComputePercent": 40, "bookedMiB": 0, "bookedComputePercent": 0}
        for gpu in eight_cards(node).gpus
    }
    for number in range(node, SLICES, NODES):
        metadata = running_pod(number, NODES)["metadata"]
        (piece,) = json.loads(metadata["annotations"][ASSIGNMENT_ANNOTATION])["slices"]
        tenant: Object = {key: metadata[key] for key in ("uid", "namespace", "name")} | {
            "container": "main",
            "mode": "enforced",
            "bookedMiB": piece["memoryMiB"],
            "usedMiB": 900,
            "peakMiB": 900,
            "enoughMiB": None,
            "watchedSeconds": 9000,
            "bookedComputePercent": None,
            "usedComputePercent": 10,
            "idleSeconds": 9000 * (number % 5 == 0),
            "findings": {},
        }
        cards[piece["uuid"]]["tenants"].append(tenant)
    about = {"name": f"n{node}", "problem": "", "simulated": True, "guard": "enforce"}
    return about | {"gpus": list(cards.values()), "endings": []}
