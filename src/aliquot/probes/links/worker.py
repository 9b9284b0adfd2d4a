"""Makes the copies, in a process that can be ended if the driver hangs.

It answers each line of JSON on its input with one.
"""

import json
import os
import select
import sys

from aliquot.gpu.copier import Copier, visible_devices
from aliquot.gpu.libcuda import LibCuda
from aliquot.model.errors import UnavailableError


class Worker:
    def __init__(self) -> None:
        self._driver = LibCuda()
        self._devices = visible_devices(self._driver)
        self._allowed_cpus = os.sched_getaffinity(0)
        self._copiers: dict[str, Copier] = {}
        self.loaded: Copier | None = None

    def cards(self) -> list[str]:
        return list(self._devices)

    def prepare(self, uuid: str, cpus: list[int]) -> str:
        """Why that card cannot be measured, if so. The others still can."""
        os.sched_setaffinity(0, self._allowed_cpus.intersection(cpus) or self._allowed_cpus)
        try:
            self._copiers[uuid] = Copier(self._driver, self._devices[uuid])
        except UnavailableError as error:
            return str(error)
        return ""

    def host(self, uuid: str) -> tuple[float, float]:
        """It keeps that card's link loaded until the next request."""
        copier = self.loaded = self._copiers[uuid]
        return copier.host_to_device(), copier.device_to_host()

    def peer(self, uuid: str, peer_uuid: str) -> tuple[bool, float, float]:
        copier, peer = self._copiers[uuid], self._copiers[peer_uuid]
        return copier.can_access(peer), *copier.to_peer(peer)

    def rest(self) -> None:
        self.loaded = None


def _serve() -> None:
    worker = Worker()
    for line in sys.stdin:
        request, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, request)(*arguments)), flush=True)
        while worker.loaded and not select.select([sys.stdin], [], [], 0)[0]:
            worker.loaded.load_link()


if __name__ == "__main__":
    try:
        _serve()
    except UnavailableError as error:
        sys.exit(str(error))
