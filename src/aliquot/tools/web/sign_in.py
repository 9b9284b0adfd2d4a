"""The page's gate in the cluster. The API server says whose a token is, and what they may see."""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from aiohttp import web
from cryptography.fernet import Fernet, InvalidToken

from aliquot.kube.client import Client, Object
from aliquot.kube.reviews import may, owner_of
from aliquot.serving.access import GRANTED_SECONDS, REFUSED_PAUSE_SECONDS, WAIT_SECONDS, caller_of
from aliquot.serving.fair_queue import Caller, FairQueue
from aliquot.serving.http import json_response
from aliquot.tools.web.cache import Cache
from aliquot.tools.web.viewers import SESSION_HEADER, Right, Viewer, bearer_token, is_same_secret

T = TypeVar("T")

SESSION_SECONDS = 12 * 3600
LONGEST_TOKEN = 16384
_PAUSE_SECONDS = 0.005
_ACCOUNT = re.compile("system:serviceaccount:([^:]+):.+")


class ClusterGate:
    takes_tokens = True

    def __init__(self, client: Client, proxy_secret: str = "") -> None:
        self._client = client
        self._proxy_secret = proxy_secret
        # The browser keeps the token only sealed, and so holds no login to the cluster.
        self._seal = Fernet(Fernet.generate_key())
        self._owners: Cache[Object] = Cache(GRANTED_SECONDS)
        self._verdicts: Cache[bool] = Cache(GRANTED_SECONDS)
        # Anyone can bring a bad token, so those who are signed in do not wait behind them.
        self._token_turns, self._right_turns = FairQueue(), FairQueue()

    def check_connection(self, request: web.Request) -> None:
        """`kubectl port-forward` arrives on loopback, and is encrypted until then."""
        if not (request.secure or ipaddress.ip_address(request.remote or "0.0.0.0").is_loopback):
            raise web.HTTPForbidden(
                text="this page takes tokens, so it needs TLS; use https, also from an ingress"
            )

    async def viewer(self, request: web.Request) -> Viewer:
        user, session = self._vouched_for(request), ""
        if user is None:
            token = bearer_token(request) or request.headers.get("X-Forwarded-Access-Token")
            session = "" if token else request.headers.get(SESSION_HEADER, "")
            user = await self._owner(request, token or self._unsealed(session))
        account = _ACCOUNT.fullmatch(user["username"])
        home = account[1] if account else None
        return Viewer(user["username"], partial(self._may, user), home, bool(session))

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/api/v1/session", self._sign_in)]

    async def _sign_in(self, request: web.Request) -> web.Response:
        self.check_connection(request)
        try:
            if (request.content_length or 0) > LONGEST_TOKEN:
                raise web.HTTPUnauthorized(text="this is too long for a token; paste only that")
            token = (await request.read()).decode("latin-1")
            await self._owner(request, token)
        except web.HTTPError as error:
            answer = json_response({"error": error.text})
            answer.set_status(error.status)
            return answer
        return json_response({"session": self._seal.encrypt(token.encode()).decode()})

    def _unsealed(self, session: str) -> str:
        if not session:
            raise web.HTTPUnauthorized(
                text="sign in with a Kubernetes token, and you see what its owner may see"
            )
        try:
            return self._seal.decrypt(session, SESSION_SECONDS).decode()
        except (InvalidToken, ValueError):
            raise web.HTTPUnauthorized(text="your session has ended; sign in again") from None

    def _vouched_for(self, request: web.Request) -> Object | None:
        """A proxy proves itself by the password of basic authentication, as oauth2-proxy can."""
        scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
        name = password = ""
        if self._proxy_secret and scheme.lower() == "basic":
            with suppress(ValueError):
                name, _, password = base64.b64decode(credentials).decode().rpartition(":")
        if not (name and is_same_secret(password, self._proxy_secret)):
            return None
        # Whoever can name a group at the identity provider must not become system:masters.
        if name.startswith("system:"):
            raise web.HTTPForbidden(text="a proxy may not vouch for Kubernetes' own users")
        listed = ",".join(request.headers.getall("X-Forwarded-Groups", ())).split(",")
        groups = [
            each for each in map(str.strip, listed) if each and not each.startswith("system:")
        ]
        return {"username": name, "groups": [*groups, "system:authenticated"]}

    async def _owner(self, request: web.Request, token: str) -> Object:
        async def review() -> Object:
            ask = partial(owner_of, self._client, token, None)
            if user := await _in_turn(self._token_turns, caller_of(request), ask):
                return user
            raise web.HTTPUnauthorized(
                text="the API server does not accept this token; it may have expired"
            )

        if len(token) > LONGEST_TOKEN or not re.fullmatch("[!-~]+", token):
            raise web.HTTPUnauthorized(text="this is no token; paste only that, in one piece")
        return await self._owners.get(hashlib.sha256(token.encode()).digest(), review)

    async def _may(self, user: Object, right: Right, namespace: str | None) -> bool:
        async def review() -> bool:
            return await _in_turn(self._right_turns, Caller(user["username"], ""), ask)

        ask = partial(may, self._client, user, *right, namespace)
        return await self._verdicts.get((repr(user), right, namespace), review)


async def _in_turn(queue: FairQueue, caller: Caller, review: Callable[[], Awaitable[T]]) -> T:
    """The pauses bound our calls to the API server. The longer one follows a bad token."""
    if not await queue.acquire(caller, WAIT_SECONDS):
        raise web.HTTPServiceUnavailable(text="too many viewers wait for a review; try again")
    answer = None
    try:
        answer = await review()
        return answer
    finally:
        queue.release(REFUSED_PAUSE_SECONDS if answer is None else _PAUSE_SECONDS)
