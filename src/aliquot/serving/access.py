"""Decides who may read a server's port. The API server has the last word on every token."""

import asyncio
import hashlib
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from aiohttp import web

from aliquot.kube.client import TIMEOUT_SECONDS, ApiError, Client
from aliquot.kube.reviews import may_get, owner_of, request_usage_token
from aliquot.model import tokens
from aliquot.model.endpoint import METRICS_PATH
from aliquot.model.installation import METRICS_READER
from aliquot.serving.fair_queue import Caller, FairQueue

log = logging.getLogger(__name__)

GRANTED_SECONDS, REFUSED_SECONDS = 60.0, 5.0  # for which a verdict is kept
# After each review. Anyone can bring a bad token, so those get the smaller part of our calls.
GRANTED_PAUSE_SECONDS, REFUSED_PAUSE_SECONDS = 0.05, 0.5
WAIT_SECONDS = 4.0  # Two of these fit in a client's timeout, for a request that is relayed.

_TOKEN = re.compile(r"[!-~]+")
_NO_USAGE_TOKEN = f"this needs a usage token in {tokens.USAGE_TOKEN_HEADER}; use `aliquot top`"


class Refusal(NamedTuple):
    kind: type[web.HTTPError]
    text: str


class _Verdict(NamedTuple):
    refusal: Refusal | None
    until: float


Review = Callable[[], Awaitable[Refusal | None]]


class Access:
    """Each check raises the HTTP error that turns its request away."""

    def __init__(
        self, client: Client, own_namespace: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._client = client
        self._own_namespace = own_namespace
        self._clock = clock
        self._queue = FairQueue()
        self._verdicts: dict[bytes, _Verdict] = {}

    async def check_metrics(self, request: web.Request) -> None:
        _require_tls(request)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not _TOKEN.fullmatch(token):
            raise web.HTTPUnauthorized(
                text=f"this needs the bearer token of an account that may get {METRICS_PATH}",
                headers={"WWW-Authenticate": "Bearer"},
            )
        await self._check(request, f"metrics {token}", partial(self._review_scraper, token))

    async def check_usage(self, request: web.Request) -> tokens.UsageScope:
        """Returns whose use the caller may see."""
        _require_tls(request)
        token = request.headers.get(tokens.USAGE_TOKEN_HEADER, "")
        scope = tokens.usage_scope(tokens.unverified_claims(token))
        if scope is None or not _TOKEN.fullmatch(token):
            raise web.HTTPUnauthorized(text=_NO_USAGE_TOKEN)
        await self._check(request, f"usage {token}", partial(self._review_reader, token, scope))
        return scope

    async def _review_scraper(self, token: str) -> Refusal | None:
        is_narrow = tokens.METRICS_AUDIENCE in tokens.unverified_claims(token).aud
        user = await owner_of(self._client, token, tokens.METRICS_AUDIENCE if is_narrow else None)
        if user is None:
            return Refusal(web.HTTPUnauthorized, "the API server does not accept this token")
        if await may_get(self._client, user, METRICS_PATH):
            return None
        fix = f"bind the ClusterRole {METRICS_READER} to it"
        return Refusal(web.HTTPForbidden, f"{user['username']} may not get {METRICS_PATH}; {fix}")

    async def _review_reader(self, token: str, scope: tokens.UsageScope) -> Refusal | None:
        """Any pod can have a token of its own account with our audience, so the owner counts."""
        user = await owner_of(self._client, token, scope.audience)
        reader = f"system:serviceaccount:{self._own_namespace}:{tokens.USAGE_ACCOUNT}"
        if user is None or user["username"] != reader:
            return Refusal(web.HTTPUnauthorized, _NO_USAGE_TOKEN)
        if not await self._is_policy_in_force():
            return Refusal(
                web.HTTPServiceUnavailable,
                f"the admission policy {tokens.USAGE_ACCOUNT} is not in force, so anyone could "
                "have this token; `helm upgrade` puts it back",
            )
        return None

    async def _is_policy_in_force(self) -> bool:
        """It gives nobody a token for another audience."""
        try:
            await request_usage_token(self._client, self._own_namespace, "aliquot.dev/nothing")
        except ApiError as error:
            if error.status != 403:
                raise
            return True
        return False

    async def _check(self, request: web.Request, question: str, review: Review) -> None:
        key = hashlib.sha256(question.encode()).digest()
        verdict = self._recall(key) or await self._in_turn(caller_of(request), key, review)
        if verdict.refusal:
            raise verdict.refusal.kind(text=verdict.refusal.text)

    def _recall(self, key: bytes) -> _Verdict | None:
        verdict = self._verdicts.get(key)
        return verdict if verdict and self._clock() < verdict.until else None

    async def _in_turn(self, caller: Caller, key: bytes, review: Review) -> _Verdict:
        """The pauses bound our calls to the API server, and with them the verdicts that we keep."""
        if not await self._queue.acquire(caller, WAIT_SECONDS):
            raise web.HTTPServiceUnavailable(text="too many tokens wait for a review; try again")
        pause = 0.0
        try:
            if verdict := self._recall(key):
                return verdict
            pause = REFUSED_PAUSE_SECONDS
            refusal = await _failing_closed(review)
            if refusal is None:
                pause = GRANTED_PAUSE_SECONDS
            now = self._clock()
            verdict = _Verdict(refusal, now + (REFUSED_SECONDS if refusal else GRANTED_SECONDS))
            self._verdicts = {k: v for k, v in self._verdicts.items() if now < v.until}
            self._verdicts[key] = verdict
            return verdict
        finally:
            self._queue.release(pause)


async def _failing_closed(review: Review) -> Refusal | None:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):  # The client would wait out a 429.
            return await review()
    except (ApiError, TimeoutError) as error:
        log.warning("cannot have a token reviewed: %s", str(error) or "the API server is busy")
        return Refusal(web.HTTPServiceUnavailable, "no token can be reviewed; see the server's log")


def _require_tls(request: web.Request) -> None:
    if not request.secure:
        raise web.HTTPForbidden(
            text="only /healthz and /readyz answer without TLS; scrape with https and a token, "
            "or upgrade the `aliquot` command"
        )


def caller_of(request: web.Request) -> Caller:
    """The API server's proxy puts its client's address last."""
    forwarded_for = request.headers.get("X-Forwarded-For", "").rpartition(",")[2]
    return Caller(request.remote or "", forwarded_for[-64:])
