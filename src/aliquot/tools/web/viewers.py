"""Who looks at the page, and what they may see."""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from aiohttp import web

from aliquot.model.tokens import USAGE_RIGHT

SESSION_HEADER = "Aliquot-Session"
LOOPBACK = "127.0.0.1"


class Right(NamedTuple):
    verb: str
    resource: str  # as kubectl writes it


USAGE = Right("get", USAGE_RIGHT)
PODS = Right("list", "pods")
NODES = Right("list", "nodes")
QUOTAS = Right("list", "resourcequotas")


async def _left_to_the_api_server(right: Right, namespace: str | None) -> bool:
    return True


class Viewer(NamedTuple):
    """A namespace of None is all of them."""

    name: str = ""
    may: Callable[[Right, str | None], Awaitable[bool]] = _left_to_the_api_server
    home: str | None = None  # the namespace to try first
    has_session: bool = False

    async def require(self, namespace: str | None, *rights: Right) -> None:
        for right in rights:
            if not await self.may(right, namespace):
                where = f"in namespace {namespace}" if namespace else "in the whole cluster"
                raise web.HTTPForbidden(
                    text=f"you may not {right.verb} {right.resource} {where}; "
                    "ask an administrator for that, or name a namespace of your own"
                )


class Gate(Protocol):
    """Each check raises the HTTP error that turns its request away."""

    takes_tokens: bool

    def check_connection(self, request: web.Request) -> None: ...

    async def viewer(self, request: web.Request) -> Viewer: ...

    def routes(self) -> list[web.RouteDef]: ...


def bearer_token(request: web.Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token if scheme.lower() == "bearer" else ""


def is_same_secret(given: str, secret: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, secret)


class LoopbackGate:
    """Other users of this machine reach the port too, and so do sites that the browser shows."""

    takes_tokens = False

    def __init__(self, home: str | None = None) -> None:
        self.secret = secrets.token_urlsafe(24)
        self._viewer = Viewer(home=home)

    def check_connection(self, request: web.Request) -> None:
        """A site can point its own name at this machine. A tunnel may change the port."""
        if request.host.partition(":")[0] not in (LOOPBACK, "localhost"):
            raise web.HTTPForbidden(text=f"this page answers only as {LOOPBACK} or localhost")

    async def viewer(self, request: web.Request) -> Viewer:
        given = bearer_token(request) or request.query.get("token")
        if not is_same_secret(given or request.headers.get(SESSION_HEADER, ""), self.secret):
            raise web.HTTPUnauthorized(
                text="open the link that `aliquot web` or `aliquot demo --web` has printed; "
                "it is new at each start"
            )
        return self._viewer

    def routes(self) -> list[web.RouteDef]:
        return []
