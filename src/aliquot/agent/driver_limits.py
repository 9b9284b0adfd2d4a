"""Sets each slice as a limit on its container's cgroup, where the driver has those."""

import logging

from aliquot.agent.roster import NodeRoster
from aliquot.enforce.verdicts import Who
from aliquot.gpu.cgroups import unified_folders, unified_root
from aliquot.gpu.observer import Observer
from aliquot.model.errors import UnavailableError

log = logging.getLogger(__name__)


class DriverLimits:
    def __init__(self, observer: Observer) -> None:
        self.held: frozenset[Who] = frozenset()
        self._observer = observer
        self._root = unified_root()
        self._tried: dict[str, bool] = {}  # by container id
        self._sets_them = True

    def apply(self, roster: NodeRoster, sets_them: bool) -> None:
        """A container's cgroup appears only when it starts, and its limits go with that. They
        outlast the agent, so one that sets none lifts those of its predecessor."""
        if sets_them != self._sets_them:
            self._sets_them, self._tried = sets_them, {}
        self._tried = {key: held for key, held in self._tried.items() if key in roster.containers}
        wanted = {
            container_id: limits
            for container_id, who in roster.containers.items()
            if container_id not in self._tried and (limits := _limits_of(who, roster))
        }
        uuids = {uuid for limits in wanted.values() for uuid in limits}
        able = {u for u in uuids if self._root and self._observer.has_limits(u, self._root)}
        possible = {key for key, limits in wanted.items() if limits.keys() <= able}
        folders = unified_folders(possible, self._root) if possible and self._root else {}
        for container_id, limits in wanted.items():
            folder = folders.get(container_id)
            self._tried[container_id] = folder is not None and self._settle(folder, limits)
        self.held = frozenset(roster.containers[key] for key, held in self._tried.items() if held)

    def _settle(self, folder: str, limits: dict[str, int]) -> bool:
        """Whether the driver now holds the container."""
        change = self._observer.set_limit if self._sets_them else self._observer.lift_limit
        try:
            for uuid, mib in limits.items():
                change(uuid, folder, mib)
        except UnavailableError as error:
            log.warning("%s", error)
            return False
        return self._sets_them


def _limits_of(who: Who, roster: NodeRoster) -> dict[str, int]:
    return {
        uuid: seats[who].tenant.limit_mib
        for uuid, seats in roster.seats.items()
        if who in seats and seats[who].tenant.mode == "enforced"
    }
