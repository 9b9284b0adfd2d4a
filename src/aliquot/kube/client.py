"""The API calls that aliquot makes, on plain JSON: typed models would drop unknown fields."""

import asyncio
import logging
import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from ssl import SSLContext
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import ConfigError

from aliquot.kube.decoding import decode_object
from aliquot.kube.kubeconfig import ClusterChoice, MakeTransport, open_connection
from aliquot.model.errors import UnavailableError
from aliquot.model.podspec import field_at

log = logging.getLogger(__name__)
Object = dict[str, Any]
T = TypeVar("T")

TIMEOUT_SECONDS = 10
WATCH_SECONDS = 240
PAGE_SIZE = 500
TOO_MANY_REQUESTS = 429
SHORTEST_RETRY_SECONDS = 1.0
# The API server asks, with a 429, to wait for up to 32 s.
PATIENCE_SECONDS = 40.0
# A bind or an eviction that goes out later rests on a cache, or on a Lease, that may have changed.
DECISION_PATIENCE_SECONDS = 3.0
# These come with a 403 too, but no permission would help.
_BY_ADMISSION = re.compile("denied (the )?request|exceeded quota|failed quota|violates PodSecurity")
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"  # merges a list's entries by name


class ApiError(UnavailableError):
    """`status` is 0 if the server gave no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def had_no_effect(self) -> bool:
        return 400 <= self.status < 500


class ThrottledError(ApiError):
    """The server was too busy to look at the call."""

    def __init__(self, message: str, retry_after: float) -> None:
        super().__init__(TOO_MANY_REQUESTS, message)
        self.retry_after = retry_after


class Selection(NamedTuple):
    resource: str
    fields: str = ""
    namespace: str = ""
    api: str = "/api/v1"
    labels: str = ""

    @property
    def path(self) -> str:
        return object_path(self.resource, "", self.namespace, self.api).rstrip("/")

    @property
    def query(self) -> dict[str, str]:
        labels = {"labelSelector": self.labels} if self.labels else {}
        return {"fieldSelector": self.fields} | labels


def field_value(text: str) -> str:
    """Users' text as one value of a field selector."""
    return re.sub(r"([\\,=])", r"\\\1", text)


def object_path(
    resource: str, name: str, namespace: str | None = None, api: str = "/api/v1"
) -> str:
    scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
    return f"{api}/{scope}{resource}/{quote(name, safe='')}"


class Shortcut(httpx2.AsyncBaseTransport, ABC):
    """A transport that can send a bind by itself. httpx's layers are half of that call's cost."""

    @abstractmethod
    async def post_as_before(self, url: str, body: bytes) -> httpx2.Response | None:
        """With the last call's credentials. None if it has none that the server still takes."""


class Client:
    def __init__(self, choice: ClusterChoice, transport: MakeTransport | None = None) -> None:
        self._shortcut: Shortcut | None = None

        def make(tls: SSLContext) -> httpx2.AsyncBaseTransport:
            assert transport
            made = transport(tls)
            self._shortcut = made if isinstance(made, Shortcut) else None
            return made

        connection = open_connection(choice, TIMEOUT_SECONDS, make if transport else None)
        self._http, self.context_namespace = connection
        self._server = str(self._http.base_url).rstrip("/")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def get(self, path: str, headers: dict[str, str] | None = None) -> Object:
        return await self._call("GET", path, headers=headers)

    async def post(self, path: str, body: Object) -> Object:
        """For what the API server answers and does not store: reviews and tokens."""
        return await self._call("POST", path, json=body)

    async def list(self, selection: Selection, keep: Callable[[Object], T]) -> tuple[list[T], str]:
        """What `keep` makes of each object, and the version from which to watch."""
        kept: list[T] = []
        query = selection.query | {"limit": str(PAGE_SIZE), "continue": ""}
        while True:
            page = await self._call("GET", selection.path, params=query)
            kept += map(keep, page["items"])
            query["continue"] = page["metadata"].get("continue", "")
            if not query["continue"]:
                return kept, page["metadata"]["resourceVersion"]

    async def watch(self, selection: Selection, version: str) -> AsyncIterator[tuple[str, Object]]:
        """Ends after WATCH_SECONDS. A connection that has died in silence is an error."""
        query = selection.query | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        timeout = httpx2.Timeout(TIMEOUT_SECONDS, read=WATCH_SECONDS + TIMEOUT_SECONDS)
        path = selection.path
        with self._explaining_failures():
            async with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                async for line in _lines(response):
                    event = decode_object(line)
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise _error(status["code"], status["message"], status)
                    yield event["type"], event["object"]

    async def annotate(self, path: str, annotations: dict[str, str]) -> None:
        await self.patch(path, {"metadata": {"annotations": annotations}})

    async def patch(
        self, path: str, patch: Object, form: str = MERGE, dry_run: bool = False
    ) -> None:
        body, headers = msgspec.json.encode(patch), {"Content-Type": form}
        await self._call("PATCH", path, content=body, headers=headers, params=_trial(dry_run))

    async def create(
        self, resource: str, namespace: str, body: Object, dry_run: bool = False
    ) -> Object:
        path = Selection(resource, namespace=namespace).path
        return await self._call("POST", path, json=body, params=_trial(dry_run))

    async def delete(self, path: str, dry_run: bool = False) -> None:
        await self._call("DELETE", path, params=_trial(dry_run))

    async def log(self, pod_path: str, **query: str) -> str:
        response = await self._send("GET", f"{pod_path}/log", params=query)
        return response.content.decode(errors="replace")

    async def clock(self) -> datetime:
        """The API server's, to the second. The caller's own may be far off."""
        date = (await self._send("GET", "/version")).headers.get("Date")
        return parsedate_to_datetime(date) if date else datetime.now(UTC)

    async def bind(self, pod: Object, node: str) -> None:
        """`pod` is the Binding's metadata. Its annotations land together with the node's name."""
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": pod, "target": {"name": node}}
        path = object_path("pods", pod["name"], pod["namespace"]) + "/binding"

        async def send() -> httpx2.Response:
            url, body = self._server + path, msgspec.json.encode(binding)
            answer = self._shortcut and await self._shortcut.post_as_before(url, body)
            return answer or await self._http.post(path, json=binding)

        await self._answered(send, DECISION_PATIENCE_SECONDS)

    async def evict(self, namespace: str, name: str, uid: str, dry_run: bool = False) -> None:
        """Unlike a deletion, this is refused if it would break a disruption budget."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] * dry_run},
        }
        path = object_path("pods", name, namespace) + "/eviction"
        await self._call("POST", path, patience=DECISION_PATIENCE_SECONDS, json=eviction)

    async def _call(self, method: str, path: str, **options: Any) -> Object:
        response = await self._send(method, path, **options)
        with self._explaining_failures():
            return decode_object(response.content)

    async def _send(
        self, method: str, path: str, patience: float = PATIENCE_SECONDS, **options: Any
    ) -> httpx2.Response:
        return await self._answered(partial(self._http.request, method, path, **options), patience)

    async def _answered(
        self, send: Callable[[], Awaitable[httpx2.Response]], patience: float
    ) -> httpx2.Response:
        async def attempt() -> httpx2.Response:
            with self._explaining_failures():
                response = await send()
            if not response.is_success:
                raise self._refusal(response)
            return response

        return await _retrying(attempt, patience)

    def _refusal(self, response: httpx2.Response) -> ApiError:
        try:
            status = response.json()
            message = status["message"]
        except (ValueError, LookupError, TypeError):
            status, message = {}, f"{response.status_code} {response.reason_phrase}"
            if response.headers.get("Content-Type", "").startswith("text/plain"):
                message += f" ({response.text.strip()[:200]})"  # from behind the proxy
        fix = {401: "; log in again", 403: "; ask for that permission"}.get(
            response.status_code, ""
        )
        if _BY_ADMISSION.search(str(message)):
            fix = ""
        message = f"the cluster at {self._http.base_url} answered: {message}{fix}"
        return _error(response.status_code, message, status, response.headers.get("Retry-After"))

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            raise ApiError(
                0,
                f"no cluster answers at {self._http.base_url} "
                f"({str(error) or type(error).__name__}); check that `kubectl get nodes` works, "
                "or pass --kubeconfig or --context",
            ) from error
        except (ConfigError, OSError, KeyError, ValueError) as error:
            raise ApiError(
                0,
                f"cannot log in to {self._http.base_url} ({str(error).strip()}); "
                "check that `kubectl get nodes` works",
            ) from error


async def list_all(
    client: Client, selection: Selection, keep: Callable[[Object], T | None]
) -> list[T]:
    """What `keep` makes of each object, unless that is None."""
    kept, _ = await client.list(selection, keep)
    return [each for each in kept if each is not None]


class Ignoring(AbstractContextManager[None]):
    """As `suppress`, for these statuses of the API server."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        return isinstance(error, ApiError) and error.status in self._statuses


def _error(code: int, message: str, status: Object, retry_after: str | None = None) -> ApiError:
    """A disruption budget answers 429 too, but that is a refusal, and has a cause."""
    if code != TOO_MANY_REQUESTS or field_at(status, ("details", "causes")):
        return ApiError(code, message)
    asked = str(retry_after or field_at(status, ("details", "retryAfterSeconds")))
    return ThrottledError(
        message, max(SHORTEST_RETRY_SECONDS, float(asked) if asked.isdecimal() else 0)
    )


def _trial(dry_run: bool) -> dict[str, str] | None:
    return {"dryRun": "All"} if dry_run else None


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """`aiter_lines` also splits at Unicode's line breaks, which a pod's own text can contain."""
    begun: list[bytes] = []
    async for chunk in response.aiter_bytes():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)


async def _retrying(call: Callable[[], Awaitable[T]], patience: float) -> T:
    """No attempt begins more than `patience` seconds after the first."""
    deadline = time.monotonic() + patience
    while True:
        try:
            return await call()
        except ThrottledError as error:
            if time.monotonic() + error.retry_after > deadline:
                raise
            if patience == math.inf:
                log.warning("will try again in %g s: %s", error.retry_after, error)
            await asyncio.sleep(error.retry_after)


async def until_served(call: Callable[[], Awaitable[T]]) -> T:
    """For what a server cannot do without. Ending would only bring it back with more calls."""
    return await _retrying(call, math.inf)
