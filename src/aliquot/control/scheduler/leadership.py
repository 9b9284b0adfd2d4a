"""Whether this replica decides: its scheduler holds the Lease, and it has listed since."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web

from aliquot.kube.client import ApiError, until_served
from aliquot.kube.informer import Informer
from aliquot.kube.lease import Term
from aliquot.serving.http import json_response
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
# Far less than the Lease lasts, so that a replica that was paused looks again before it acts.
TRUST_SECONDS = 3.0
LISTING_SECONDS = 10.0  # less than the scheduler waits for an answer
_DECISIONS = ("/filter", "/preempt", "/bind")


class Leadership:
    """Runs the informers, since a fresh list must not race with their watches."""

    def __init__(
        self,
        host: str,
        read_term: Callable[[], Awaitable[Term]],
        informers: Sequence[Informer[Any]],
        clock: Callable[[], float],
    ) -> None:
        self._host = host
        self._read_term = read_term
        self._informers = informers
        self._clock = clock
        self._term = Term()
        self._read_at = -math.inf
        self._reads_begun = 0
        self._reads_ended = 0
        self._failure: ApiError | None = None  # of the last read
        self._listed_in: Term | None = None
        self._changed = asyncio.Condition()

    @property
    def is_leading(self) -> bool:
        is_recent = self._clock() - self._read_at < TRUST_SECONDS
        return is_recent and self._is_ours() and not self._must_list()

    async def sync(self) -> None:
        await until_served(self._read)
        await self._list()

    async def run(self) -> None:
        await run_together(self._poll(), self._follow())

    async def why_not_leading(self) -> str | None:
        """A scheduler that has just won calls us before we have heard of that."""
        if self.is_leading:
            return None
        try:
            await self._read()
            async with asyncio.timeout(LISTING_SECONDS), self._changed:
                await self._changed.wait_for(lambda: not self._must_list())
        except ApiError as error:
            return f"cannot read the scheduler's Lease: {error}"
        except TimeoutError:
            return "`control` is still listing the cluster's pods"
        if self._is_ours():
            return None
        return f"the scheduler on {self._term.host} leads, and this `control` is on {self._host}"

    def guarding(self, routes: Iterable[web.RouteDef]) -> list[web.RouteDef]:
        return [web.route(r.method, r.path, partial(self._guarded, r)) for r in routes]

    async def _guarded(self, route: web.RouteDef, request: web.Request) -> web.StreamResponse:
        if route.path in _DECISIONS and (reason := await self.why_not_leading()):
            return json_response({"Error": f"aliquot: {reason}"})
        return await route.handler(request)

    def _is_ours(self) -> bool:
        """While nobody holds the Lease, there is nobody to get in the way of."""
        return not self._term.holder or self._term.host == self._host

    def _must_list(self) -> bool:
        return self._is_ours() and self._listed_in != self._term

    async def _read(self) -> None:
        """Callers that wait together share the next read, so a burst of binds makes no queue."""
        needed = self._reads_begun + 1
        async with self._changed:  # An older answer must not replace a newer one.
            if self._reads_ended < needed:
                self._reads_begun += 1
                try:
                    await self._renew_term()
                    self._failure = None
                except ApiError as error:
                    self._failure = error
                self._reads_ended = self._reads_begun
            if self._failure:
                raise self._failure

    async def _renew_term(self) -> None:
        asked_at = self._clock()
        term = await self._read_term()
        if term.holder and term != self._term:
            log.info("the scheduler on %s leads", term.host)
        self._term, self._read_at = term, asked_at
        self._changed.notify_all()

    async def _list(self) -> None:
        term = self._term
        for informer in self._informers:
            await informer.sync()
        async with self._changed:
            self._listed_in = term
            self._changed.notify_all()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(ApiError):  # Whoever needs a decision is told.
                await self._read()

    async def _follow(self) -> None:
        while True:
            async with asyncio.TaskGroup() as group:
                watches = [group.create_task(informer.run()) for informer in self._informers]
                async with self._changed:
                    await self._changed.wait_for(self._must_list)
                for watch in watches:
                    watch.cancel()
            try:
                await self._list()
                log.info("listed the cluster afresh, to place pods")
            except ApiError as error:
                log.warning("cannot list the cluster, and places no pod until then: %s", error)
                await asyncio.sleep(POLL_SECONDS)
