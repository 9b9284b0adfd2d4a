"""This node's Inventory and base CDI spec, kept current."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from msgspec import structs

from aliquot.agent.cdi import BaseSpec
from aliquot.gpu.nvml import Card, Driver, read_driver
from aliquot.model.errors import AliquotError, UnavailableError
from aliquot.model.inventory import Gpu, Instance, Inventory

log = logging.getLogger(__name__)

WAIT_FOR_DRIVER_SECONDS = 1.0
REFRESH_SECONDS = 30.0
NVML_TIMEOUT_SECONDS = 60.0


class Hardware:
    inventory: Inventory
    base_spec: BaseSpec

    def __init__(self, driver_root: Path, make_base_spec: Callable[[], BaseSpec]) -> None:
        self._driver_root = driver_root
        self._make_base_spec = make_base_spec
        self._described: Driver | None = None
        self._reading: Future[Driver] | None = None

    async def wait_for_driver(self) -> None:
        """On a new node the driver is often installed after the agent has started."""
        said = ""
        while True:
            try:
                driver = await self._read_driver()
                break
            except UnavailableError as error:
                if said != (said := str(error)):
                    log.warning("%s; waiting for it (is --driver-root right?)", error)
                await asyncio.sleep(WAIT_FOR_DRIVER_SECONDS)
        await self._describe(driver)

    async def keep_current(self, on_change: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await self._describe(await self._read_driver())
            except AliquotError as error:
                log.warning("%s", error)
                self._described = None
                self.inventory = structs.replace(self.inventory, withheld=str(error))
            on_change()

    async def _describe(self, driver: Driver) -> None:
        if driver == self._described:
            return
        self.base_spec = await asyncio.to_thread(self._make_base_spec)
        self.inventory = inventory_of(driver, self.base_spec)
        self._described = driver
        for problem in driver.unreadable:
            log.warning("%s", problem)
        for gpu in self.inventory.gpus:
            state = f"not offered: {gpu.withheld}" if gpu.withheld else f"{gpu.usable_mib} MiB"
            mark = " (simulated)" if driver.simulated else ""
            log.info("GPU %s, %s%s: %s", gpu.label, gpu.model, mark, state)

    async def _read_driver(self) -> Driver:
        """NVML can hang for good. Its thread then blocks neither our exit nor more of its kind."""
        if self._reading is None or self._reading.done():
            self._reading = Future()
            threading.Thread(target=self._read_into, args=[self._reading], daemon=True).start()
        try:
            answer = asyncio.shield(asyncio.wrap_future(self._reading))
            return await asyncio.wait_for(answer, NVML_TIMEOUT_SECONDS)
        except TimeoutError as error:
            raise UnavailableError("the NVIDIA driver does not answer") from error

    def _read_into(self, result: Future[Driver]) -> None:
        try:
            result.set_result(read_driver(str(self._driver_root)))
        except Exception as error:
            result.set_exception(error)


def inventory_of(driver: Driver, base_spec: BaseSpec) -> Inventory:
    gpus = (gpu for card in driver.cards for gpu in _parts_of(card))
    return Inventory(
        gpus=tuple(gpu if base_spec.has(gpu.uuid) else _without_spec(gpu) for gpu in gpus),
        driver_version=driver.version,
        simulated=driver.simulated,
        compute_capability=next((card.compute_capability for card in driver.cards), None),
        mig_capable=any(card.mig_capable for card in driver.cards),
    )


def _parts_of(card: Card) -> list[Gpu]:
    whole = Gpu(
        uuid=card.uuid,
        index=card.number,
        model=card.model,
        memory_mib=card.total_mib,
        reserved_mib=card.reserved_mib,
        numa_node=card.numa_node,
    )
    if card.in_mig_mode and not card.instances:
        return [structs.replace(whole, withheld="it is in MIG mode, and has no instances")]
    return [
        structs.replace(
            whole,
            uuid=instance.uuid,
            memory_mib=instance.total_mib,
            reserved_mib=instance.reserved_mib,
            mig=Instance(profile=instance.profile, number=number, card_mib=card.usable_mib),
        )
        for number, instance in enumerate(card.instances)
    ] or [whole]


def _without_spec(gpu: Gpu) -> Gpu:
    reason = "the base CDI spec has no device with its UUID"
    return structs.replace(gpu, withheld=gpu.withheld or reason)
