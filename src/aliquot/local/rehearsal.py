"""Runs one real process for each placed container, on simulated copies of its node's cards."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from aliquot.enforce.limiter.libraries import LIMITER
from aliquot.enforce.parking.steps import Spec
from aliquot.gpu.environment import showing_only
from aliquot.host.worker import Worker
from aliquot.local.preload import prepare_slice
from aliquot.local.scratch import scratch_folder
from aliquot.local.sim import create_driver_root, using_driver
from aliquot.local.sim_cards import SimulatedCard
from aliquot.local.tenant import Outcome, grow
from aliquot.model.assignment import Slice
from aliquot.model.grant import PARKS, GrantedGpu
from aliquot.model.inventory import Gpu

_PATIENCE_SECONDS = 300


class SimulatedNode(ExitStack):
    """A MIG instance is a card of its own here. Tenants keep their memory until `with` ends."""

    def __init__(self, gpus: list[Gpu]) -> None:
        super().__init__()
        cards = [SimulatedCard(gpu.model, gpu.memory_mib, gpu.reserved_mib) for gpu in gpus]
        with ExitStack() as cleanup:
            self.root = Path(scratch_folder(cleanup))
            uuids = create_driver_root(self.root, cards, machine_name="demo")
            self.push(cleanup.pop_all())
        self._simulated_uuid = dict(zip((gpu.uuid for gpu in gpus), uuids, strict=True))

    def run(self, slices: list[Slice], targets_mib: list[int]) -> list[Outcome]:
        """Starts one container's process, and waits until it has grown as far as it can."""
        name = f"the process for {slices[0].container}"
        with ExitStack() as until_it_has_grown:
            owner = until_it_has_grown if slices[0].role == "init" else self
            tenant = owner.enter_context(Worker(name, _PATIENCE_SECONDS, self._environment(slices)))
            return tenant.ask(grow, targets_mib)

    def start_parkable(self, uuid: str, mib: int, seconds: float) -> tuple[Worker, Spec]:
        """Its first call waits for whoever parks and wakes it."""
        folder, uuid = tempfile.mkdtemp(dir=self.root), self._simulated_uuid[uuid]
        environment = prepare_slice(folder, (GrantedGpu(uuid, mib, flags=PARKS),), self.bare())
        tenant = self.enter_context(Worker("a tenant", _PATIENCE_SECONDS, environment))
        return tenant, Spec(Path(folder), uuid, mib, seconds, tenant.pid.__eq__)

    def bare(self) -> dict[str, str]:
        environment = using_driver(self.root, dict(os.environ))
        if LIMITER in environment.get("LD_PRELOAD", ""):
            del environment["LD_PRELOAD"]  # that slice is on another card than ours
        return environment

    def _environment(self, slices: list[Slice]) -> dict[str, str]:
        environment = self.bare()
        grant = tuple(GrantedGpu(self._simulated_uuid[s.uuid], s.memory_mib) for s in slices)
        if slices[0].needs_limiter:
            return prepare_slice(tempfile.mkdtemp(dir=self.root), grant, environment)
        return showing_only([gpu.uuid for gpu in grant], environment)
