"""Checks what each running container really has. It asks neither the API nor the agents."""

import os
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from aliquot.enforce.limiter.slice_folder import CONTAINER_FOLDER, GRANT_FILE
from aliquot.local.sim import DEVICES
from aliquot.model.grant import Grant, decode_grant, uuid_text
from tests.cluster.chaos.tenants import CARD_MIB, MARK

LOOK_SECONDS = 0.2


class Running(NamedTuple):
    process: Path
    pod: str
    uid: str
    container: str
    cards: list[str]  # those that are mounted in it
    grant: Grant
    grant_source: str  # the host's folder that is mounted as its Grant


class Watch:
    def __init__(self, place, tenants):
        self._proc = place.path("/proc")
        self._tenants = tenants
        self.pods_seen = set()  # by UID
        self.gangs_seen = set()
        self.looks = 0

    @contextmanager
    def throughout(self):
        """Keeps looking. Yields a future, which fails at the first broken invariant."""
        over = threading.Event()

        def keep_looking():
            while not over.wait(LOOK_SECONDS):
                self.look()

        with ThreadPoolExecutor(1) as thread:
            looking = thread.submit(keep_looking)
            try:
                yield looking
            finally:
                over.set()
                looking.result()

    def look(self):
        containers = self.running()
        # A scan takes time. Those that outlive it were all there at one moment.
        containers = [each for each in containers if _arguments(each.process)]
        for each in containers:
            self._assert_has_its_own_grant(each)
        for card, holders in self._holders(containers).items():
            mib, percent = map(sum, zip(*holders.values(), strict=True))
            assert mib <= CARD_MIB and percent <= 100, f"{card} is overbooked: {holders}"
        self.pods_seen |= {each.uid for each in containers}
        self.gangs_seen |= {self._tenants[each.pod].gang for each in containers} - {""}
        self.looks += 1

    def running(self):
        found = {}
        for pid in filter(str.isdigit, os.listdir(self._proc)):
            arguments = _arguments(f"{self._proc}/{pid}")
            if arguments[3:4] == [MARK]:
                with suppress(OSError):  # It has ended.
                    each = _read(self._proc / pid, *arguments[4:7])
                    found.setdefault((each.uid, each.container), each)
        return list(found.values())

    def _assert_has_its_own_grant(self, running):
        want = self._tenants[running.pod].wants[running.container]
        granted = sorted((gpu.uuid, gpu.memory_mib, gpu.compute_percent) for gpu in running.grant)
        due = [(card, want.mib, want.compute) for card in running.cards if want.mib]
        is_own = running.grant_source.endswith(f"/{running.uid}/containers/{running.container}")
        is_right = len(running.cards) == want.gpus and granted == due and is_own == bool(want.mib)
        assert is_right, f"a container that wants {want} lacks its own Grant: {running}"

    def _holders(self, containers):
        """Of each card. A container with no Grant has all of it."""
        holders = defaultdict(dict)
        for each in containers:
            shares = {gpu.uuid: (gpu.memory_mib, gpu.compute_percent or 0) for gpu in each.grant}
            for card in each.cards:
                holders[card][each.pod, each.uid, each.container] = shares.get(card, (CARD_MIB, 0))
        return holders


def _arguments(process):
    with suppress(OSError), open(f"{process}/cmdline", errors="replace") as file:
        return file.read().split("\0")[:-1]
    return []


def _read(process, pod, uid, container):
    root = process / "root"
    files = (root / DEVICES).glob("gpu*")
    cards = sorted(uuid_text(bytes.fromhex(file.read_text().split()[0])) for file in files)
    path = Path(CONTAINER_FOLDER, GRANT_FILE)
    grant = ()
    with suppress(FileNotFoundError):
        grant = decode_grant((root / path.relative_to("/")).read_bytes())
    mounts = (line.split() for line in (process / "mountinfo").read_text().splitlines())
    source = next((mount[3] for mount in mounts if mount[4] == str(path.parent)), "")
    return Running(process, pod, uid, container, cards, grant, os.path.dirname(source))
