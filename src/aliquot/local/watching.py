"""What `aliquot run` does beside its command: it corrects the charges, and guards the slice."""

import os
import threading
import time
from contextlib import suppress
from itertools import count

from aliquot.enforce.guard.advice import enough_mib, framework_caps, what_happened
from aliquot.enforce.guard.guard import Finding, Groups, Guard, Rules
from aliquot.enforce.guard.pace import Pace
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.enforce.limiter.correction import Corrector
from aliquot.gpu.nvml import HANGS, HUNG_SECONDS, Card
from aliquot.gpu.observer import Observer
from aliquot.host.files import write_atomically
from aliquot.host.proc import ancestors_of

PAUSE_SECONDS = 0.05
ROUNDS_BETWEEN_LOOKS = 3
LOOKS_BETWEEN_OTHER_CARDS = 6
REVIEW_SECONDS = 0.5
PEAK_FILE = "peak"  # for `top`


class TreeWatch:
    def __init__(
        self, folder: str, card: Card, limit_mib: int, rules: Rules, cards: list[Card]
    ) -> None:
        self._folder = folder
        self._card = card
        self._numbers = {
            part.uuid: each.number for each in cards for part in each.instances or (each,)
        }
        self._limit_mib = limit_mib
        self._rules = rules
        self._peak_mib = 0
        self._blind = ""
        self._round_ended_at = time.monotonic()

    def announce(self) -> None:
        """Tells the limiter, before the command starts, that somebody will measure."""
        corrector = Corrector(lambda uuid: {})
        corrector.run_round([self._folder])
        corrector.close()

    def run(self) -> None:
        """NVML can hang, so another thread asks it, and this one notices."""
        threading.Thread(target=self._watch, daemon=True).start()
        said = ""
        while True:
            time.sleep(REVIEW_SECONDS)
            is_hung = time.monotonic() - self._round_ended_at > HUNG_SECONDS
            if (blind := HANGS if is_hung else self._blind) and blind != said:
                _say(f"the guard is blind, and ends nothing: {blind}")
            said = blind

    def _watch(self) -> None:
        """In the keeper, which adopts orphans and so stays above every process of the tree."""
        observer, keeper, folders = Observer(), os.getpid(), [self._folder]
        corrector = Corrector(observer.figures)
        processes = Processes(lambda pid: keeper in ancestors_of(pid)[1:])
        guard = Guard(observer.read, processes, self._tell, time.monotonic)
        pace = Pace(PAUSE_SECONDS)
        for look in count():
            for _ in range(ROUNDS_BETWEEN_LOOKS):
                pace.wait()
                corrector.run_round(folders)
            state = guard.look_at(self._card.uuid, self, self._rules)
            self._blind, self._round_ended_at = state.blind, time.monotonic()
            self._record_peak(state.tenants[0].used_mib)
            if look % LOOKS_BETWEEN_OTHER_CARDS == 0:
                for uuid in self._numbers.keys() - {self._card.uuid}:
                    guard.look_at(uuid, self, self._rules)

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        if uuid != self._card.uuid:
            return [Tenant(Who(), "unbooked", 0, groups[True])] if True in groups else []
        return [
            Tenant(Who(), "enforced", self._limit_mib, groups.get(True, {})),
            Tenant(Who(), "unmanaged", 0, groups.get(False, {})),
        ]

    def _record_peak(self, used_mib: int) -> None:
        if used_mib > self._peak_mib:
            self._peak_mib = used_mib
            with suppress(OSError):  # the tree has just ended
                write_atomically(
                    os.path.join(self._folder, PEAK_FILE), b"%d" % used_mib, sync=False
                )

    def _tell(self, finding: Finding) -> None:
        text = what_happened(finding, "the command", f"GPU {self._numbers[finding.uuid]}")
        if finding.pids or finding.kind == "spared":
            total_mib = self._limit_mib if finding.tenant.sees_slice else self._card.usable_mib
            text += f" For more, pass --memory {enough_mib(finding.tenant.used_mib)}Mi. "
            text += framework_caps(self._limit_mib, total_mib, self._card.context_mib)
        _say(text)


def _say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"aliquot: {text}\n".encode())
