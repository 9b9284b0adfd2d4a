"""The API calls that aliquot makes, on plain JSON: typed models would drop unknown fields."""

import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import ConfigError

from aliquot.kube.kubeconfig import ClusterChoice, MakeTransport, open_connection
from aliquot.model.errors import UnavailableError

Object = dict[str, Any]
T = TypeVar("T")

TIMEOUT_SECONDS = 10
WATCH_SECONDS = 240
PAGE_SIZE = 500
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
        return {"fieldSelector": self.fields} | (
            {"labelSelector": self.labels} if self.labels else {}
        )


def field_value(text: str) -> str:
    """Users' text as one value of a field selector."""
    return re.sub(r"([\\,=])", r"\\\1", text)


def object_path(
    resource: str, name: str, namespace: str | None = None, api: str = "/api/v1"
) -> str:
    scope = f"namespaces/{quote(namespace, safe='')}/" if namespace else ""
    return f"{api}/{scope}{resource}/{quote(name, safe='')}"


class Client:
    def __init__(self, choice: ClusterChoice, transport: MakeTransport | None = None) -> None:
        self._http, self.context_namespace = open_connection(choice, TIMEOUT_SECONDS, transport)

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
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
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
        return (await self._fetch(f"{pod_path}/log", query)).content.decode(errors="replace")

    async def clock(self) -> datetime:
        """The API server's, to the second. The caller's own may be far off."""
        date = (await self._fetch("/version", {})).headers.get("Date")
        return parsedate_to_datetime(date) if date else datetime.now(UTC)

    async def _fetch(self, path: str, query: dict[str, str]) -> httpx2.Response:
        with self._explaining_failures():
            response = await self._http.get(path, params=query)
            if not response.is_success:
                raise self._refusal(response)
            return response

    async def bind(self, pod: Object, node: str) -> None:
        """`pod` is the Binding's metadata. Its annotations land together with the node's name."""
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": pod, "target": {"name": node}}
        path = object_path("pods", pod["name"], pod["namespace"]) + "/binding"
        await self._call("POST", path, json=binding)

    async def evict(self, namespace: str, name: str, uid: str, dry_run: bool = False) -> None:
        """Unlike a deletion, this is refused if it would break a disruption budget."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}, "dryRun": ["All"] * dry_run},
        }
        await self._call("POST", object_path("pods", name, namespace) + "/eviction", json=eviction)

    async def _call(self, method: str, path: str, **options: Any) -> Object:
        with self._explaining_failures():
            response = await self._http.request(method, path, **options)
            if not response.is_success:
                raise self._refusal(response)
            return msgspec.json.decode(response.content, type=Object)

    def _refusal(self, response: httpx2.Response) -> ApiError:
        try:
            message = response.json()["message"]
        except (ValueError, LookupError, TypeError):
            message = f"{response.status_code} {response.reason_phrase}"
            if response.headers.get("Content-Type", "").startswith("text/plain"):
                message += f" ({response.text.strip()[:200]})"  # from behind the proxy
        fix = {401: "; log in again", 403: "; ask for that permission"}.get(
            response.status_code, ""
        )
        return ApiError(
            response.status_code, f"the cluster at {self._http.base_url} answered: {message}{fix}"
        )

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


def _trial(dry_run: bool) -> dict[str, str] | None:
    return {"dryRun": "All"} if dry_run else None


async def _lines(response: httpx2.Response) -> AsyncIterator[bytes]:
    """`aiter_lines` also splits at Unicode's line breaks, which a pod's own text can contain."""
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield line
