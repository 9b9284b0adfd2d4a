"""Measures this machine. A pod has no msgspec, so the result is a Survey as plain JSON."""

import os
import sys
from collections.abc import Sequence
from itertools import groupby, permutations
from typing import Any

from aliquot.gpu.cuda import visible_devices
from aliquot.gpu.environment import showing_only
from aliquot.gpu.links import CardLinks
from aliquot.gpu.nvml import Card, session
from aliquot.gpu.watchdog import ask_driver, require_driver
from aliquot.host.worker import Worker, WorkerEndedError
from aliquot.model.errors import UnavailableError
from aliquot.probes.links.tools import run_tools
from aliquot.probes.links.transfers import Transfers
from aliquot.probes.pod_log import WITHOUT_DRIVER, Tell, report_to_log

Json = dict[str, Any]

_PEER_MATRICES = (
    ("peer access", "", "peer-access"),
    ("peer writes", "GB/s", "peer"),
    ("small peer writes", "us", "peer-latency"),
)


def measure(timeout: float, tell: Tell, without_driver: str) -> Json:
    """`without_driver` is the advice to give if there is none."""
    driver = require_driver(without_driver)
    if not driver.cards and not driver.unreadable:
        raise UnavailableError(f"the driver has no GPU; {without_driver}")
    with session(None):
        machine = ask_driver(lambda: _Machine(driver.cards))
        try:
            machine.time_copies(timeout, tell)
        except WorkerEndedError as error:
            machine.doubts.append(f"The copies stopped early: {error}.")
    outputs, problems = run_tools(timeout, tell)
    survey = {
        "gpus": list(machine.gpus.values()),
        "sources": [{"name": "this machine", "kind": f"driver {driver.version}"}],
        "matrices": machine.matrices,
        "doubts": machine.doubts + problems,
        "failures": [f"{problem}." for problem in driver.unreadable.values()],
    }
    return {"simulated": driver.simulated, "survey": survey, "outputs": outputs}


class _Machine:
    def __init__(self, cards: list[Card]) -> None:
        self._links = {card: CardLinks(card.uuid) for card in cards}
        self._cpus = {card: links.cpus() for card, links in self._links.items()}
        self.gpus = {card: self._describe(card) for card in cards}
        self.matrices: list[Json] = []
        self.doubts = [
            f"GPU{card.number} is in use, which may lower its figures."
            for card, links in self._links.items()
            if links.is_in_use()
        ]

    def _describe(self, card: Card) -> Json:
        links, cpus = self._links[card], self._cpus[card]
        paths = {f"GPU{each.number}": links.path_to(theirs) for each, theirs in self._links.items()}
        instances = [instance.total_mib for instance in card.instances]
        return {
            "index": card.number,
            "model": card.model,
            "uuid": card.uuid,
            "busId": "{:04x}:{:02x}:{:02x}".format(*links.address),
            "virtualization": links.virtualization(),
            "migInstancesMiB": instances if card.in_mig_mode else None,
            "pcie": self._pcie(card, idle=True),
            "nvlinks": links.nvlinks(),
            "paths": paths if all(paths.values()) else {},
            "cpus": _as_ranges(cpus),
            "numa": _as_ranges(links.numa_nodes()),
            "farFromProcess": bool(cpus) and os.sched_getaffinity(0).isdisjoint(cpus),
        }

    def _pcie(self, card: Card, idle: bool) -> Json:
        state = ask_driver(self._links[card].pcie)
        keys = "generation", "maxGeneration", "cardGeneration", "width", "maxWidth"
        return dict(zip(keys, state, strict=True), idle=idle)

    def time_copies(self, timeout: float, tell: Tell) -> None:
        if whole := [card for card in self.gpus if not card.in_mig_mode]:
            with _worker(whole, timeout) as worker:
                worker.ask(Transfers)
                visible = worker.ask(visible_devices)
                cards = self._time_host(worker, [c for c in whole if c.uuid in visible], tell)
                if len(cards) > 1:
                    self._time_peers(worker, cards, tell)

    def _time_host(self, worker: Worker, cards: list[Card], tell: Tell) -> list[Card]:
        """Returns those that could be measured."""
        figures = {}
        for card in cards:
            tell(f"copying between the host and GPU{card.number}")
            if problem := worker.ask(Transfers.prepare, card.uuid, self._cpus[card]):
                self.doubts.append(f"GPU{card.number} could not be measured: {problem}.")
                continue
            figures[card] = worker.ask(Transfers.host, card.uuid)
            self.gpus[card]["pcie"] = self._pcie(card, idle=False)
            worker.ask(Transfers.rest)
        for place, role in enumerate(("host-to-device", "device-to-host")):
            if row := [round(pair[place], 2) for pair in figures.values()]:
                self._add(f"pinned {role}", "GB/s", role, list(figures), [row])
        return list(figures)

    def _time_peers(self, worker: Worker, cards: list[Card], tell: Tell) -> None:
        tell(f"copying between {len(cards) * (len(cards) - 1)} pairs of GPUs")
        pairs = permutations(cards, 2)
        figures = {(a, b): worker.ask(Transfers.peer, a.uuid, b.uuid) for a, b in pairs}
        for place, (name, unit, role) in enumerate(_PEER_MATRICES):
            rows = [
                [None if a is b else round(float(figures[a, b][place]), 2) for b in cards]
                for a in cards
            ]
            self._add(name, unit, role, cards, rows)

    def _add(self, name: str, unit: str, role: str, cards: list[Card], rows: Sequence[Any]) -> None:
        shape = {"gpus": [card.number for card in cards], "betweenGpus": len(rows) > 1}
        self.matrices.append({"name": name, "unit": unit, "role": role, "rows": rows} | shape)


def _worker(cards: list[Card], timeout: float) -> Worker:
    """Beside a card in MIG mode, CUDA would show one instance and nothing else."""
    environment = showing_only((card.uuid for card in cards), {}) | os.environ
    if_hung = f"a copy did not answer in {timeout:g} s; see --timeout"
    return Worker("a copy", timeout, environment, if_hung=if_hung)


def _as_ranges(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


if __name__ == "__main__":  # in a pod of `--node`. The argument is the time-out.
    report_to_log(lambda tell: measure(float(sys.argv[1]), tell, WITHOUT_DRIVER))
