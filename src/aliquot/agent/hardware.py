"""This node's Inventory and base CDI spec, kept current."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from aliquot.agent.cdi import BaseSpec
from aliquot.enforce.files import make_folder, write_atomically
from aliquot.gpu.inventory import gpus_of
from aliquot.gpu.nvml import GIVE_UP_SECONDS, HANGS, HUNG_SECONDS, Card, Driver, read_driver
from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import AliquotError, FormatError, UnavailableError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.withholding import NOT_IN_BASE_SPEC

log = logging.getLogger(__name__)

WAIT_FOR_DRIVER_SECONDS = 1.0
REFRESH_SECONDS = 30.0
RETRY_SECONDS = 2.0


class LastKnown(Value, frozen=True, kw_only=True):
    """For an agent that starts while a card is lost: NVML then does not even give its UUID."""

    driver: Driver = Driver("", False, [], {})
    base_spec: BaseSpec | None = None


class Hardware:
    inventory: Inventory
    base_spec: BaseSpec

    def __init__(
        self,
        driver_root: Path,
        make_base_spec: Callable[[], BaseSpec] | None,
        run_folder: Path | None = None,
    ) -> None:
        """Without `make_base_spec`, the cards are only watched."""
        self._is_complete = True
        self.unreadable: frozenset[int] = frozenset()
        self._memory = run_folder / "cards.json" if run_folder else None
        self._last = _recall(self._memory)
        self._driver_root = driver_root
        self._make_base_spec = make_base_spec
        self._described: Driver | None = None
        self._reading: Future[Driver] | None = None

    @property
    def layout(self) -> dict[str, list[str]]:
        """The UUIDs of each card's MIG instances, or else its own."""
        cards = self._last.driver.cards
        return {card.uuid: [part.uuid for part in card.instances] or [card.uuid] for card in cards}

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
            await asyncio.sleep(REFRESH_SECONDS if self._is_complete else RETRY_SECONDS)
            try:
                await self._describe(await self._read_driver())
            except AliquotError as error:
                if self._described:
                    log.warning("%s", error)
                self._described, self._is_complete = None, False
                self.inventory = structs.replace(self.inventory, withheld=str(error))
            on_change()

    async def _describe(self, driver: Driver) -> None:
        """A card that has stopped answering keeps its place, and health withdraws it. So the
        toolkit, which fails while a card is lost, does not run for that."""
        self._is_complete = not driver.unreadable
        self.unreadable = frozenset(driver.unreadable)
        cards = _with_the_silent(driver, self._last.driver.cards)
        numbers = {card.number for card in cards}
        unknown = [why for number, why in driver.unreadable.items() if number not in numbers]
        driver = driver._replace(cards=cards, unreadable={})
        if driver == self._described:
            return
        inventory, spec = inventory_of(driver), None
        if self._make_base_spec:
            self.base_spec = spec = await self._spec_for(driver, self._make_base_spec)
            inventory = withholding_those_not_in(self.base_spec, inventory)
        self.inventory, self._described = structs.replace(inventory, notes=tuple(unknown)), driver
        self._remember(LastKnown(driver=driver, base_spec=spec))
        for problem in unknown:
            log.warning("%s", problem)
        for gpu in self.inventory.gpus:
            state = f"not offered: {gpu.withheld}" if gpu.withheld else f"{gpu.usable_mib} MiB"
            mark = " (simulated)" if driver.simulated else ""
            log.info("GPU %s, %s%s: %s", gpu.label, gpu.model, mark, state)

    async def _spec_for(self, driver: Driver, make: Callable[[], BaseSpec]) -> BaseSpec:
        try:
            return await asyncio.to_thread(make)
        except UnavailableError:
            if self.unreadable and self._last.base_spec and _are_alike(self._last.driver, driver):
                return self._last.base_spec
            raise

    def _remember(self, known: LastKnown) -> None:
        self._last = known
        try:
            if self._memory:
                make_folder(self._memory.parent)
                write_atomically(self._memory, encode(known).encode())
        except OSError as error:
            log.warning("cannot remember the cards in %s: %s", self._memory, error.strerror)

    async def _read_driver(self) -> Driver:
        """NVML can hang for good. Its thread then blocks neither our exit nor more of its kind."""
        if self._reading is None or self._reading.done():
            self._reading = Future()
            threading.Thread(target=self._read_into, args=[self._reading], daemon=True).start()
        answer = asyncio.shield(asyncio.wrap_future(self._reading))
        if not (await asyncio.wait([answer], timeout=HUNG_SECONDS))[0]:
            log.warning("%s; waiting for it", HANGS)
        try:
            return await asyncio.wait_for(answer, GIVE_UP_SECONDS - HUNG_SECONDS)
        except TimeoutError as error:
            raise UnavailableError("the NVIDIA driver does not answer") from error

    def _read_into(self, result: Future[Driver]) -> None:
        try:
            result.set_result(read_driver(str(self._driver_root)))
        except Exception as error:
            result.set_exception(error)


def _recall(path: Path | None) -> LastKnown:
    with suppress(OSError, UnicodeError, FormatError):
        if path:
            return decode(path.read_text(), LastKnown)
    return LastKnown()


def _are_alike(one: Driver, other: Driver) -> bool:
    """In what a base spec depends on."""
    first, second = ([(card.uuid, card.instances) for card in each.cards] for each in (one, other))
    return one.version == other.version and first == second


def _with_the_silent(driver: Driver, earlier: list[Card]) -> list[Card]:
    answering = {card.uuid for card in driver.cards}
    silent = [c for c in earlier if c.number in driver.unreadable and c.uuid not in answering]
    return sorted(driver.cards + silent)


def inventory_of(driver: Driver) -> Inventory:
    return Inventory(
        gpus=tuple(gpus_of(driver)),
        driver_version=driver.version,
        simulated=driver.simulated,
        compute_capability=next((card.compute_capability for card in driver.cards), None),
        mig_capable=any(card.mig_capable for card in driver.cards),
        vgpu_guest=any(card.is_vgpu for card in driver.cards),
    )


def withholding_those_not_in(base_spec: BaseSpec, inventory: Inventory) -> Inventory:
    gpus = (gpu if base_spec.has(gpu.uuid) else _without_spec(gpu) for gpu in inventory.gpus)
    return structs.replace(inventory, gpus=tuple(gpus))


def _without_spec(gpu: Gpu) -> Gpu:
    return structs.replace(gpu, withheld=gpu.withheld or NOT_IN_BASE_SPEC)
