"""What `aliquot run` does beside its command: it corrects the charges, and guards the slice."""

import os
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from aliquot.enforce.guard.advice import framework_caps, what_happened
from aliquot.enforce.guard.guard import Finding, Groups, Guard, Rules, none_is_restored
from aliquot.enforce.guard.idleness import CardIdleness
from aliquot.enforce.guard.loop import CardStates, GuardLoop, Scope
from aliquot.enforce.guard.processes import Processes
from aliquot.enforce.guard.verdicts import Tenant, Who
from aliquot.enforce.limiter.correction import Corrector
from aliquot.gpu.nvml import Card
from aliquot.gpu.observer import Observer
from aliquot.host.files import write_atomically
from aliquot.host.proc import ancestors_of
from aliquot.local.grower import LocalGrower
from aliquot.model.sizing import enough_mib

if TYPE_CHECKING:
    from aliquot.local.parker import LocalParker

ROUND_SECONDS = 0.05
LOOKS_BETWEEN_OTHER_CARDS = 6
REVIEW_SECONDS = 0.5
SAMPLE_SECONDS = 2.0
PEAK_FILE, IDLE_FILE = "peak", "idle"  # for `top`

_OWN, _OTHERS = Who(), Who(pod="others")


class _Slice(NamedTuple):
    uuid: str
    limit_mib: int
    parking: str

    def tenants(self, uuid: str, groups: Groups) -> list[Tenant]:
        if uuid != self.uuid:
            return [Tenant(_OWN, "unbooked", 0, groups[True])] if True in groups else []
        return [
            Tenant(_OWN, "enforced", self.limit_mib, groups.get(True, {}), parking=self.parking),
            Tenant(_OTHERS, "unmanaged", 0, groups.get(False, {})),
        ]


class TreeGuard:
    def __init__(
        self,
        folder: str,
        card: Card,
        limit_mib: int,
        rules: Rules,
        cards: list[Card],
        grower: LocalGrower | None = None,
        parker: "LocalParker | None" = None,
    ) -> None:
        self._folder, self._folders = folder, [folder]
        self._card = card
        self._numbers = {
            part.uuid: each.number for each in cards for part in each.instances or (each,)
        }
        self._first_mib = limit_mib
        self._rules = rules
        self._grower, self._parker = grower, parker
        self._observer = Observer()
        self._idleness = CardIdleness()
        self._peak_mib = self._looks = 0
        self._sampled_at = time.monotonic()
        self._blind = ""

    def announce(self) -> None:
        """Tells the limiter, before the command starts, that somebody will measure."""
        corrector = Corrector(lambda uuid: {})
        corrector.run_round(self._folders)
        corrector.close()
        if self._grower:
            self._grower.announce()
        with suppress(OSError):
            write_atomically(os.path.join(self._folder, PEAK_FILE), b"0", sync=False)
            write_atomically(os.path.join(self._folder, IDLE_FILE), b"0", sync=False)

    def run(self) -> None:
        """In the keeper, which adopts orphans and so stays above every process of the tree."""
        observer, keeper = self._observer, os.getpid()
        processes = Processes(lambda pid: keeper in ancestors_of(pid)[1:])
        end = self._parker.end_restored if self._parker else none_is_restored
        guard = Guard(observer.read, processes, self._tell, time.monotonic, end_restored=end)
        correct = partial(self._correct, Corrector(observer.figures))
        loop = GuardLoop(guard, correct, self._scope, self._review, ROUND_SECONDS)
        loop.start()
        said = ""
        while True:
            time.sleep(REVIEW_SECONDS)
            if (blind := loop.problem or self._blind) and blind != said:
                say(f"the guard is blind, and ends nothing: {blind}")
            said = blind

    @property
    def _limit_mib(self) -> int:
        return self._grower.guarded_mib if self._grower else self._first_mib

    def _correct(self, corrector: Corrector) -> None:
        corrector.run_round(self._folders)
        if self._grower:
            self._grower.answer(self._observer.read)

    def _scope(self) -> Scope:
        sees_all = self._looks % LOOKS_BETWEEN_OTHER_CARDS == 0
        uuids = self._numbers if sees_all else [self._card.uuid]
        parking = self._parker.state if self._parker else ""
        return Scope(uuids, _Slice(self._card.uuid, self._limit_mib, parking), self._rules)

    def _review(self, states: CardStates, now: float) -> None:
        state = states[self._card.uuid]
        self._looks += 1
        self._blind = state.blind
        if (used_mib := state.tenants[0].used_mib) > self._peak_mib:
            self._peak_mib = used_mib
            self._publish(PEAK_FILE, used_mib)
        self._idleness.see(state)
        if now - self._sampled_at >= SAMPLE_SECONDS:
            self._sampled_at = now
            self._idleness.sample(self._observer.utilization(self._card.uuid), now)
            seconds = self._idleness.seconds.get(_OWN)
            self._publish(IDLE_FILE, "unknown" if seconds is None else int(seconds))
        if self._grower:
            self._grower.review(state, now)

    def _publish(self, name: str, figure: int | str) -> None:
        """In place: a new file would keep the folder from being removed as the tree ends."""
        with suppress(OSError), open(os.path.join(self._folder, name), "r+b") as file:
            file.write(f"{figure:<10}".encode())

    def _tell(self, finding: Finding) -> None:
        text = what_happened(finding, "the command", f"GPU {self._numbers[finding.uuid]}")
        if finding.pids or finding.kind == "spared":
            total_mib = self._limit_mib if finding.tenant.sees_slice else self._card.usable_mib
            text += f" For more, pass --memory {enough_mib(finding.tenant.used_mib)}Mi. "
            text += framework_caps(self._limit_mib, total_mib, self._card.context_mib)
        say(text)


def say(text: str) -> None:
    with suppress(OSError):
        os.write(2, f"aliquot: {text}\n".encode())
