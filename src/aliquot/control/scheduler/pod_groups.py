"""Follows the PodGroups of each project whose marks some pod has."""

import asyncio
import logging
from functools import partial

from aliquot.control.scheduler.cache import Cache
from aliquot.kube.client import ApiError, Client
from aliquot.kube.informer import Informer
from aliquot.kube.pod_groups import PodGroup, pod_group, served_pod_groups
from aliquot.model.gang import API_GROUPS, Gang
from aliquot.model.pod import LivePod
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

ABSENT_SECONDS = 5.0
VERSION_SECONDS = 300.0


class PodGroups:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client = client
        self._cache = cache
        self._is_needed = {api_group: asyncio.Event() for api_group in API_GROUPS}
        self._informers: dict[str, Informer[PodGroup]] = {}
        self._gangs: dict[str, Gang] = {}  # by key

    def see_pod(self, pod: LivePod | None) -> None:
        if pod and pod.gang and pod.gang.api_group:
            self._is_needed[pod.gang.api_group].set()

    async def sync(self) -> None:
        """Before the first decision, since a gang that is partly bound must go first."""
        for api_group in (each for each, event in self._is_needed.items() if event.is_set()):
            await self._list(api_group)

    async def run(self) -> None:
        await run_together(*map(self._follow, API_GROUPS))

    async def _follow(self, api_group: str) -> None:
        await self._is_needed[api_group].wait()
        while True:
            if not (informer := await self._list(api_group)):
                await asyncio.sleep(ABSENT_SECONDS)
                continue
            watch = asyncio.ensure_future(informer.run())
            try:  # An upgrade may bring another version of the API.
                while not watch.done() and await self._is_still_served(api_group, informer):
                    await asyncio.wait([watch], timeout=VERSION_SECONDS)
            finally:
                watch.cancel()

    async def _is_still_served(self, api_group: str, informer: Informer[PodGroup]) -> bool:
        try:
            return await served_pod_groups(self._client, api_group) == informer.selection
        except ApiError:
            return True

    async def _list(self, api_group: str) -> Informer[PodGroup] | None:
        try:
            if (selection := await served_pod_groups(self._client, api_group)) is None:
                return None
            new = Informer(self._client, selection, partial(pod_group, api_group), self._see)
            informer = self._informers.setdefault(api_group, new)
            informer.selection = selection
            await informer.sync()
        except ApiError as error:
            log.warning("cannot list the PodGroups of %s: %s", api_group, error)
            return None
        return informer

    def _see(self, key: str, group: PodGroup | None) -> None:
        if group:
            self._gangs[key] = group.gang
            self._cache.see_pod_group(*group)
        else:
            self._cache.see_pod_group(self._gangs.pop(key), None)
