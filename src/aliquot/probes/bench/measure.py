"""Runs every trial on this machine."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from aliquot import __version__
from aliquot.gpu.nvml import Card
from aliquot.gpu.observer import read_card
from aliquot.gpu.watchdog import require_driver
from aliquot.host.worker import Worker
from aliquot.local.preload import is_in_slice
from aliquot.local.slices import choose_card
from aliquot.model.errors import UnavailableError
from aliquot.probes.bench import figures, timing
from aliquot.probes.bench.memory import push_memory
from aliquot.probes.bench.modes import Arrangement, arranged
from aliquot.probes.bench.settings import ALONE, COMMAND, Report, Settings
from aliquot.probes.bench.workloads import Workloads
from aliquot.probes.parked import has_parkable_commands, no_restore_on
from aliquot.probes.pod_log import WITHOUT_DRIVER, Tell, report_to_log


def measure(settings: Settings, tell: Tell, without_driver: str) -> Report:
    """`without_driver` is the advice to give if there is none."""
    if is_in_slice():
        raise UnavailableError("this process is in a slice, and bench needs a whole card")
    driver = require_driver(without_driver)
    card = choose_card(settings.gpu, driver)
    others = _other_users(card)
    if others and not settings.allow_busy:
        raise UnavailableError(
            f"GPU {card.number} is in use ({others}), and bench would slow that work and be "
            "skewed by it; choose an idle card, or pass --allow-busy"
        )
    trials = _Trials(settings, card, driver.simulated, bool(others), tell)
    with no_restore_on(card.uuid):
        try:
            trials.run()
        except UnavailableError as error:
            raise UnavailableError(f"the workload fails even alone: {error}") from error
    notes = [f"The card was in use ({others}), which skews every figure."] if others else []
    return {
        "simulated": driver.simulated,
        "version": __version__,
        "node": None,
        "gpu": {
            "index": card.number,
            "uuid": card.uuid,
            "model": card.model,
            "usableMiB": card.usable_mib,
            "driver": driver.version,
        },
        "settings": {
            "command": list(settings.command),
            "step": settings.step,
            "seconds": settings.seconds,
            "warmUpSeconds": settings.warm_up,
            "repeats": settings.repeats,
            "burst": settings.burst,
        },
        "workloads": [{"name": w, "judgedBy": figures.judged_by(w)} for w in settings.workloads],
        "results": trials.results,
        "memory": trials.memory,
        "notRun": trials.not_run,
        "notes": [*notes, *figures.doubts(trials.results)],
    }


def _other_users(card: Card) -> str:
    reading = read_card(card.uuid)
    if reading.processes:
        return f"by PID {', '.join(map(str, sorted(reading.processes)))}"
    if has_parkable_commands(card.uuid):
        return "by a command that is parked"
    return f"{reading.used_mib} MiB are taken" if reading.is_in_use else ""


class _Trials:
    def __init__(
        self, settings: Settings, card: Card, simulated: bool, is_busy: bool, tell: Tell
    ) -> None:
        self.results: list[Report] = []
        self.memory: list[Report] = []
        self.not_run: list[Report] = []
        self._settings = settings
        self._card = card
        self._simulated = simulated
        self._is_busy = is_busy
        self._tell = tell
        self._cases = [(ALONE, 1), *((m, n) for m in settings.modes for n in settings.tenants)]
        self._steps: dict[str, object] = {}
        self._alone: dict[str, Report] = {}

    def run(self) -> None:
        for mode, tenants in self._cases:
            attempt = partial(self._attempt, mode, tenants)
            with attempt("all"), arranged(mode, self._card, tenants, self._settings.burst) as how:
                with attempt("timing"):
                    self._time(mode, how)
                if mode != ALONE:
                    with attempt("memory"):
                        self._push_memory(mode, how)

    @contextmanager
    def _attempt(self, mode: str, tenants: int, trial: str) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            if mode == ALONE:
                raise
            self._progress(mode, tenants, f"not run: {error}")
            self.not_run.append(
                {"mode": mode, "tenants": tenants, "trial": trial, "reason": str(error)}
            )

    def _time(self, mode: str, arrangement: Arrangement) -> None:
        settings, tenants = self._settings, arrangement.tenants
        start = timing.repeaters if settings.command else timing.workers
        repeats: dict[str, list[list[figures.Sample]]] = {name: [] for name in settings.workloads}
        self._progress(mode, tenants, "starting")
        with start(arrangement, settings) as copies:
            # Workloads take turns, so that a passing disturbance shows as spread.
            for repeat in range(1, settings.repeats + 1):
                for name, samples in repeats.items():
                    self._progress(mode, tenants, f"{name}, repeat {repeat} of {settings.repeats}")
                    samples.append(self._one_repeat(name, copies))
        for name, samples in repeats.items():
            summary = figures.summary(samples)
            compared = figures.comparison(name, summary, self._alone.setdefault(name, summary))
            self.results.append({"workload": name} | self._head(mode, tenants) | compared | summary)

    def _one_repeat(self, workload: str, copies: list[Worker]) -> list[figures.Sample]:
        if workload == COMMAND:
            return timing.time_command(copies, self._settings)
        if workload not in self._steps:
            self._steps[workload] = copies[0].ask(Workloads.calibrate, workload)
        return timing.time_built_in(copies, self._steps[workload], self._settings)

    def _push_memory(self, mode: str, arrangement: Arrangement) -> None:
        if self._is_busy:
            raise UnavailableError("filling the card could make its other users fail")
        self._progress(mode, arrangement.tenants, "pushing memory")
        with timing.workers(arrangement, self._settings) as copies:
            outcome = push_memory(copies, self._card)
        self.memory.append(self._head(mode, arrangement.tenants) | outcome)

    def _head(self, mode: str, tenants: int) -> Report:
        return {"mode": mode, "tenants": tenants, "simulated": self._simulated}

    def _progress(self, mode: str, tenants: int, doing: str) -> None:
        place = f"[{self._cases.index((mode, tenants)) + 1}/{len(self._cases)}]"
        self._tell(f"{place} {mode}{f', {tenants} tenants' if tenants > 1 else ''}: {doing}")


if __name__ == "__main__":  # in a pod of `--node`. The argument is the settings, as JSON.
    settings = Settings(**json.loads(sys.argv[1]))
    report_to_log(lambda tell: measure(settings, tell, WITHOUT_DRIVER))
