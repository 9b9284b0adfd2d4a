"""Makes the copies, in a worker that can be ended if the driver hangs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

from aliquot.gpu.copier import Copier
from aliquot.gpu.cuda import visible_devices
from aliquot.model.errors import UnavailableError


class Transfers:
    def __init__(self) -> None:
        self._devices = visible_devices()
        self._allowed_cpus = os.sched_getaffinity(0)
        self._copiers: dict[str, Copier] = {}
        self._background, self._may_rest = ThreadPoolExecutor(1), threading.Event()

    def prepare(self, uuid: str, cpus: list[int]) -> str:
        """Why that card cannot be measured, if so. The others still can."""
        os.sched_setaffinity(0, self._allowed_cpus.intersection(cpus) or self._allowed_cpus)
        try:
            self._copiers[uuid] = Copier(self._devices[uuid])
        except UnavailableError as error:
            return str(error)
        return ""

    def host(self, uuid: str) -> tuple[float, float]:
        """It keeps that card's link loaded until `rest`."""
        copier = self._copiers[uuid]
        rates = copier.host_to_device(), copier.device_to_host()
        self._may_rest.clear()
        self._loading = self._background.submit(self._load, copier)
        return rates

    def peer(self, uuid: str, peer_uuid: str) -> tuple[bool, float, float]:
        copier, peer = self._copiers[uuid], self._copiers[peer_uuid]
        return copier.can_access(peer), *copier.to_peer(peer)

    def rest(self) -> None:
        self._may_rest.set()
        self._loading.result()

    def _load(self, copier: Copier) -> None:
        while not self._may_rest.is_set():
            copier.load_link()
