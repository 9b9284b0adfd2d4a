"""The real `control`, beside a stand-in for the API server."""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import trustme
from aiohttp import ClientConnectionError, ClientSession, web

from aliquot.model.names import SCHEDULER
from aliquot.serving.http import json_response, listening
from tests.cluster.sandbox.paper import eight_cards, paper_node
from tests.support.commands import ALIQUOT

_LOOPBACK = "127.0.0.1"

Object = dict[str, Any]


class Api:
    """Its nodes have eight cards each. `running` makes a pod from its number."""

    def __init__(self, nodes: int, pods: int, running: Callable[[int], Object]) -> None:
        self.names = [f"n{number}" for number in range(nodes)]
        self.term = self.lists_of_pods = 0
        self.patched: asyncio.Queue[str] = asyncio.Queue()  # the names of pods
        self._pods = pods
        self._running = running
        self._events: asyncio.Queue[Object] = asyncio.Queue()

    def node(self, number: int) -> Object:
        made: Object = paper_node(f"n{number}", eight_cards(number))
        return made

    def announce(self, change: str, pod: Object) -> None:
        self._events.put_nowait({"type": change, "object": _versioned(pod)})

    async def answer(self, call: web.Request) -> web.StreamResponse:
        is_ours = call.query.get("fieldSelector") == f"spec.schedulerName={SCHEDULER}"
        if "watch" in call.query:
            stream = web.StreamResponse()
            await stream.prepare(call)
            events = self._events if is_ours else asyncio.Queue()
            while True:
                await stream.write(json.dumps(await events.get()).encode() + b"\n")
        if "/leases/" in call.path:
            return json_response({"spec": {"leaseTransitions": self.term}})
        if call.path.endswith("/nodes"):
            return _page(call, len(self.names), self.node)
        if is_ours:
            self.lists_of_pods += not call.query["continue"]
            return _page(call, self._pods, self._running)
        if call.method == "PATCH" and "/pods/" in call.path:
            self.patched.put_nowait(call.path.rpartition("/")[2])
        return json_response({"items": [], "metadata": {"resourceVersion": "1"}})


def _page(call: web.Request, count: int, make: Callable[[int], Object]) -> web.Response:
    first = int(call.query["continue"] or 0)
    end = min(count, first + int(call.query["limit"]))
    metadata = {"resourceVersion": "1", "continue": str(end) if end < count else ""}
    items = [_versioned(make(number)) for number in range(first, end)]
    return json_response({"items": items, "metadata": metadata})


def _versioned(stored: Object) -> Object:
    return stored | {"metadata": stored["metadata"] | {"resourceVersion": "1"}}


class Control(NamedTuple):
    pid: int
    http: ClientSession
    extender: str
    webhook: str
    trust: ssl.SSLContext

    async def post(self, url: str, body: bytes) -> Any:
        async with self.http.post(url, data=body, ssl=self.trust) as response:
            return await response.json()


@asynccontextmanager
async def running_control(folder: Path, api: Api) -> AsyncIterator[Control]:
    async with listening([web.route("*", "/api{rest:.*}", api.answer)], _LOOPBACK, 0) as port:
        trust = write_credentials(folder, port)
        ports = {name: free_port() for name in ("extender", "webhook", "http")}
        process = await asyncio.create_subprocess_exec(
            *(ALIQUOT, "control", f"--kubeconfig={folder}/kubeconfig", f"--tls-dir={folder}"),
            *(f"--{name}-port={port}" for name, port in ports.items()),
            *(f"--{name}-host={_LOOPBACK}" for name in ("webhook", "http")),
        )
        extender = f"http://{_LOOPBACK}:{ports['extender']}"
        try:
            async with ClientSession() as http:
                while not await _is_up(http, extender):
                    assert process.returncode is None, "control has ended"
                    await asyncio.sleep(1)
                webhook = f"https://{_LOOPBACK}:{ports['webhook']}"
                yield Control(process.pid, http, extender, webhook, trust)
        finally:
            process.kill()
            await process.wait()


def write_credentials(folder: Path, api_port: int) -> ssl.SSLContext:
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    certificate = authority.issue_cert(_LOOPBACK)
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    kubeconfig = {
        "current-context": "stub",
        "contexts": [{"name": "stub", "context": {"cluster": "stub"}}],
        "clusters": [{"name": "stub", "cluster": {"server": f"http://{_LOOPBACK}:{api_port}"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    return trust


def free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


async def _is_up(http: ClientSession, extender: str) -> bool:
    try:
        async with http.get(f"{extender}/readyz") as response:
            return response.ok
    except ClientConnectionError:
        return False
