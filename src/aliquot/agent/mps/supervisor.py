"""`aliquot mps`: keeps a daemon on each card for which the agent wishes one."""

import asyncio
import logging
import os
from pathlib import Path

from msgspec import structs

from aliquot.agent.devices.driver_root import recorded
from aliquot.agent.mps.folder import MpsFolder
from aliquot.gpu.mps import EXCLUSIVE_PROCESS, compute_mode, set_compute_mode
from aliquot.gpu.observer import Observer
from aliquot.host.files import make_folder
from aliquot.host.mounts import TMPFS, Tmpfs, use_as_own_shm
from aliquot.model.errors import AliquotError, FormatError, UnavailableError
from aliquot.model.mps import Daemons, DaemonState, Limits, Wishes
from aliquot.serving.lifetime import StartAfresh, run_together, serve

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
DEFAULT_MODE = 0
# As much as a host's own /dev/shm. A page counts against the pod that has written it.
SHM_SIZE, SHM_FILES = "50%", 1 << 20
PIPES_BYTES, PIPES_FILES = 1 << 20, 1024


def supervise(run_folder: Path, host_root: Path, given_driver_root: Path | None) -> None:
    def driver_root() -> Path:
        return given_driver_root or recorded(run_folder, host_root).absolute()

    async def follow_agent() -> None:
        while driver_root() == folder.driver_root:
            await asyncio.sleep(ROUND_SECONDS)
        raise StartAfresh("the agent has found the driver elsewhere")

    folder = MpsFolder(run_folder, driver_root())
    folder.become_supervisor()
    share_memory_through(folder.shm)
    serve(lambda: run_together(follow_agent(), Supervisor(folder).run()))


def share_memory_through(folder: Path) -> None:
    """Makes it this process's /dev/shm, so that tenants need not get the host's."""
    if os.path.exists("/dev/shm") and folder.samefile("/dev/shm"):
        return
    # A mount would hide what running daemons share with their clients.
    if not (TMPFS.is_mounted(folder) or any(folder.iterdir())):
        TMPFS.mount(folder, SHM_SIZE, SHM_FILES, 0o1777)
    use_as_own_shm(folder)


class Supervisor:
    """When it stops, the daemons go on, and the next supervisor finds them."""

    def __init__(self, folder: MpsFolder, tmpfs: Tmpfs = TMPFS) -> None:
        self._folder = folder
        self._tmpfs = tmpfs
        self._observer = Observer(str(folder.driver_root))
        recorded = folder.read_if_sound(Daemons)
        self._daemons, self._is_unsure = recorded or Daemons(), recorded is None

    async def run(self) -> None:
        has_served, said = False, ""
        while True:
            has_served |= bool(self._daemons.cards)
            try:
                await asyncio.to_thread(self.run_round)
                said = ""
            except (FormatError, OSError) as error:
                if said != (said := str(error)):
                    log.warning("%s; the daemons stay as they are", error)
            has_served |= bool(self._daemons.problems)
            if has_served and not (self._daemons.cards or self._daemons.problems):
                raise StartAfresh("no card has MPS, so the driver is let go")
            await asyncio.sleep(ROUND_SECONDS)

    def run_round(self) -> None:
        wanted, problems = self._folder.read(Wishes), {}
        if self._is_unsure:
            self._daemons, self._is_unsure = self._find_daemons(wanted), False
        if self._folder.read_if_sound(Daemons) != self._daemons:
            self._folder.write(self._daemons)
        wishes = {uuid: wish for uuid, wish in wanted.cards.items() if uuid not in wanted.paused}
        for uuid in wishes.keys() | self._daemons.cards.keys():
            try:
                self._tend(uuid, wishes.get(uuid))
            except (AliquotError, OSError) as error:
                problems[uuid] = str(error)
                if problems[uuid] != self._daemons.problems.get(uuid):
                    log.warning("%s: %s", uuid, error)
        self._record(structs.replace(self._daemons, problems=problems))

    def _find_daemons(self, wishes: Wishes) -> Daemons:
        """In place of a damaged record. One that answers is taken to serve what is wished."""
        cards = {
            uuid: DaemonState(earlier_compute_mode=DEFAULT_MODE, limits=wishes.cards.get(uuid))
            for uuid in self._folder.cards_with_pipes()
            if self._folder.daemon(uuid).thread_percent() is not None
        }
        return Daemons(cards=cards)

    def _tend(self, uuid: str, wish: Limits | None) -> None:
        daemon, serving = self._folder.daemon(uuid), self._daemons.limits_on(uuid)
        daemon.trim_logs()
        answers = serving is not None and daemon.thread_percent() is not None
        if answers and serving == wish:
            return
        # The server of a daemon that hangs may still be doing its clients' work.
        self._refuse_if_in_use(uuid, answers or bool(daemon.processes()))
        root, state = self._folder.driver_root, self._daemons.cards.get(uuid)
        if state is None and not self._tmpfs.is_mounted(daemon.pipes):  # Tenants can write there.
            make_folder(daemon.pipes)
            self._tmpfs.mount(daemon.pipes, PIPES_BYTES, PIPES_FILES)
        earlier_mode = state.earlier_compute_mode if state else compute_mode(uuid, root)
        state = DaemonState(earlier_compute_mode=earlier_mode)
        self._set(uuid, state)  # First, so that a crash cannot lose the mode.
        daemon.stop()
        if wish is None:
            set_compute_mode(uuid, earlier_mode, root)
            self._folder.erase_leavings(uuid, was_last=self._daemons.cards.keys() == {uuid})
            self._set(uuid, None)
            log.info("%s: MPS is off, and the compute mode is as it was", uuid)
            return
        set_compute_mode(uuid, EXCLUSIVE_PROCESS, root)
        several = daemon.start(wish.memory_mib, wish.thread_percent)
        self._set(uuid, structs.replace(state, limits=wish, serves_several_users=several))
        log.info("%s: MPS serves %d MiB to each client", uuid, wish.memory_mib)

    def _refuse_if_in_use(self, uuid: str, daemon_runs: bool) -> None:
        """A daemon's own server is on the card too. The clients of a dead one have no work left."""
        reading = self._observer.read(uuid)
        if reading.problem:
            raise UnavailableError(f"it is not known whether the card is in use: {reading.problem}")
        is_ours = uuid in self._daemons.cards
        users = reading.mps_clients if is_ours else reading.processes.keys()
        if users and (daemon_runs or not is_ours):
            raise UnavailableError(f"the change waits for process {min(users)} to leave the card")

    def _set(self, uuid: str, state: DaemonState | None) -> None:
        cards = {key: each for key, each in self._daemons.cards.items() if key != uuid}
        self._record(structs.replace(self._daemons, cards=cards | ({uuid: state} if state else {})))

    def _record(self, daemons: Daemons) -> None:
        if daemons != self._daemons:
            self._folder.write(daemons)
            self._daemons = daemons
