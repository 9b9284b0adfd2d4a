"""This node's Inventory and base CDI spec, kept current."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from aliquot.agent.devices.base_spec import Served, Source, SpecKeeper
from aliquot.agent.devices.cdi import BaseSpec, Edits
from aliquot.agent.devices.driver_root import DriverRoot, DriverSearch, record
from aliquot.agent.mig.partitioner import Partitioner, View
from aliquot.gpu.inventory import gpus_of
from aliquot.gpu.nvml import GIVE_UP_SECONDS, HANGS, HUNG_SECONDS, Card, Driver, read_driver
from aliquot.gpu.watchdog import Watchdog
from aliquot.host.files import make_folder, write_atomically
from aliquot.host.kernel_module import capability_numbers
from aliquot.host.polling import comes_true
from aliquot.model.assignment import Slice
from aliquot.model.codec import Value, decode, encode
from aliquot.model.conditions import Condition, Reason, degraded, withheld
from aliquot.model.errors import AliquotError, FormatError, UnavailableError
from aliquot.model.inventory import Gpu, Inventory, with_conditions
from aliquot.model.on_demand import OnDemand
from aliquot.serving.lifetime import StartAfresh, run_together

log = logging.getLogger(__name__)

WAIT_FOR_DRIVER_SECONDS = 1.0
REFRESH_SECONDS = 30.0
RETRY_SECONDS = 2.0
FILES_SECONDS = 2.0
MISSING_FILES_SECONDS = 0.25
# The kubelet gives a call 30 s. After an error it comes back, but only some 10 s later.
SPEC_WAIT_SECONDS = 28.0

T = TypeVar("T")

_MEMORY = "cards.json"
_NAME_ROOT = "set the chart's agent.driverRoot, or --driver-root"


class LastKnown(Value, frozen=True, kw_only=True):
    """For an agent that starts while a card is lost: NVML then does not even give its UUID."""

    driver: Driver = Driver("", False, [], {})
    base_spec: BaseSpec | None = None


class Hardware:
    root: DriverRoot
    inventory: Inventory

    def __init__(
        self,
        search: DriverSearch,
        source: Source | None,
        run_folder: Path,
        on_change: Callable[[], None],
        is_handed_over: Callable[[], bool] = bool,
    ) -> None:
        """Without `source`, the cards are only watched. The last is for MIG on demand."""
        self.partitioner = Partitioner(run_folder, is_handed_over)
        self.ended_pods: set[str] = set()  # whose MIG instances are to go
        self.unreadable: frozenset[int] = frozenset()
        self._search = search
        self._source = source
        self._run_folder = run_folder
        self._on_change = on_change
        self._last = _recall(run_folder / _MEMORY)
        self.view = View(self._last.driver)
        self._silence = ""  # why the driver could not be read
        self._keeper: SpecKeeper | None = None
        self._served = Served(BaseSpec("", []), {})
        self._turn = asyncio.Lock()
        self._looking = asyncio.Lock()
        self._reading = Watchdog(self._look)
        self._gpus: tuple[Gpu, ...] = ()
        self._described: object = None

    @property
    def base_spec(self) -> BaseSpec:
        return self._served.spec

    @property
    def why_no_spec(self) -> str:
        """Empty while any card has a complete one."""
        gaps = self._served.gaps
        is_any_served = any(gpu.uuid not in gaps and not gpu.withheld for gpu in self._gpus)
        return "" if is_any_served else next(iter(gaps.values()), "")

    @property
    def layout(self) -> dict[str, list[str]]:
        """The UUIDs of each card's MIG instances, or else its own."""
        parts = {card.uuid: [p.uuid for p in card.instances] for card in self.view.driver.cards}
        for (card, _), made in self.view.made.items():
            parts[card].append(made.device.uuid)
        return {card: uuids or [card] for card, uuids in parts.items()}

    @property
    def parts(self) -> list[Gpu]:
        """What tenants can be on: in place of a card for MIG on demand, its instances."""
        gpus = self.inventory.gpus
        made = (
            gpu.instance_at(place, each.device.total_mib, each.device.uuid)
            for (card, place), each in self.view.made.items()
            for gpu in gpus
            if gpu.uuid == card
        )
        return [*(gpu for gpu in gpus if not gpu.on_demand), *made]

    def parts_of(self, slices: Iterable[Slice]) -> set[str]:
        """By UUID. An instance that has not been made is left out."""
        made = {spot: each.device.uuid for spot, each in self.view.made.items()}
        return {made.get((s.uuid, s.place), "") if s.place else s.uuid for s in slices} - {""}

    def edits_for_instances(self, slices: Iterable[Slice]) -> Edits:
        """With their numbers given, the runtime needs no such nodes on the host."""
        if not (spots := [(piece.uuid, piece.place) for piece in slices if piece.place]):
            return {}
        major, minors = capability_numbers(self.root.path)
        try:
            own = [minors[name] for spot in spots for name in self.view.made[spot].capabilities]
        except KeyError as error:
            raise UnavailableError(
                f"the driver does not show its MIG instance ({error})"
            ) from error
        nodes = [
            {"path": f"/dev/nvidia-caps/nvidia-cap{n}", "type": "c", "major": major, "minor": n}
            for n in own
        ]
        return {"deviceNodes": nodes}

    async def change(self, call: Callable[[str], None]) -> None:
        """Runs a blocking call, which gets the driver's root, and reads the cards after it."""
        try:
            async with self._looking:
                await _answer(Watchdog(partial(call, str(self.root.path))))
        finally:
            await self._refresh()

    async def wait_for_driver(self) -> None:
        """On a new node the driver is often installed after the agent has started."""
        said = ""
        while True:
            try:
                self._libraries = self._search.libraries()
                self.root = await self._search.first()
                self._see(await _answer(self._reading))
                break
            except UnavailableError as error:
                if said != (said := str(error)):
                    log.warning("%s; waiting for it (if it is elsewhere, %s)", error, _NAME_ROOT)
                await asyncio.sleep(WAIT_FOR_DRIVER_SECONDS)
        log.info("the driver is in %s", self.root.on_host)
        record(self.root, self._run_folder)
        if self._source:
            self._keeper = SpecKeeper(
                self._source, self.root, self._last.base_spec, self._last.driver
            )
        await self._describe()

    async def keep_current(self) -> None:
        await run_together(self._follow_cards(), self._follow_files(), self._follow_library())

    async def wait_for_spec(self, uuids: Collection[str]) -> None:
        """Holds a container's start while the spec of one of its cards is incomplete."""
        deadline = time.monotonic() + SPEC_WAIT_SECONDS
        await asyncio.shield(self._describe())
        for uuid in uuids:
            if why := self._served.gaps.get(uuid):
                log.info("a container waits for its GPU: %s", why)
            while why := self._served.gaps.get(uuid):
                if time.monotonic() > deadline:
                    raise UnavailableError(f"{why}; it starts after that is mended")
                await asyncio.sleep(MISSING_FILES_SECONDS)

    async def _follow_cards(self) -> None:
        while True:
            is_well = not (self._silence or self.unreadable)
            await asyncio.sleep(REFRESH_SECONDS if is_well else RETRY_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        try:
            async with self._looking:
                self._see(await _answer(self._reading))
        except AliquotError as error:
            if not self._silence:
                log.warning("%s", error)
            self._silence = str(error)
        await self._describe()

    def _look(self) -> View:
        root = str(self.root.path)
        return self.partitioner.look(lambda: read_driver(root), root)

    async def _follow_files(self) -> None:
        while self._keeper:
            await asyncio.sleep(MISSING_FILES_SECONDS if self._served.gaps else FILES_SECONDS)
            await self._describe()

    async def _follow_library(self) -> None:
        """After a package upgrade the new NVML fails until the kernel's module is replaced too. The
        one that is loaded still works, so the guard goes on with that."""
        tried, tried_at = self._libraries, 0.0
        while True:
            await asyncio.sleep(FILES_SECONDS)
            now = await asyncio.to_thread(self._search.libraries)
            is_due = now != tried or time.monotonic() > tried_at + REFRESH_SECONDS
            if is_due and now.get(self.root) != self._libraries.get(self.root):
                tried, tried_at = now, time.monotonic()
                with suppress(UnavailableError):
                    root = await self._search.working()
                    raise StartAfresh(f"there is a new driver in {root.on_host}")

    def _see(self, view: View) -> None:
        """A card that has stopped answering keeps its place, and health withholds it."""
        driver, earlier = view.driver, self.view
        cards = _with_the_silent(driver, earlier.driver.cards)
        silent = {card.uuid for card in cards if card.number in driver.unreadable}
        self.view = view._replace(
            driver=driver._replace(cards=cards),
            cards={u: each for u, each in earlier.cards.items() if u in silent} | {**view.cards},
            made={s: each for s, each in earlier.made.items() if s[0] in silent} | {**view.made},
        )
        self.unreadable, self._silence = frozenset(driver.unreadable), ""

    async def _describe(self) -> None:
        async with self._turn:
            view, keeper = self.view, self._keeper
            driver = view.driver
            if keeper:
                self._served = await asyncio.to_thread(keeper.look, driver)
            plain = inventory_of(driver, view.cards)
            self._gpus, gaps = plain.gpus, self._served.gaps
            gpus = tuple(
                with_conditions(gpu, _incomplete(gaps.get(gpu.uuid))) for gpu in plain.gpus
            )
            now = with_conditions(structs.replace(plain, gpus=gpus), self._conditions(driver))
            spec = keeper.made_for(driver) if keeper else None
            self._remember(LastKnown(driver=driver._replace(unreadable={}), base_spec=spec))
            if (state := (now, self.unreadable, view.problems)) != self._described:
                self.inventory, self._described = now, state
                _log(now)
                self._on_change()

    def _conditions(self, driver: Driver) -> list[Condition]:
        numbers = {card.number for card in driver.cards}
        unknown = (why for number, why in driver.unreadable.items() if number not in numbers)
        conditions = [degraded(Reason.DRIVER_FAILS, why) for why in unknown]
        if self._keeper and self._keeper.failure and not self._served.gaps:
            note = f"the last good base CDI spec is in force: {self._keeper.failure}"
            conditions.append(degraded(Reason.BASE_SPEC_INCOMPLETE, note))
        if self._silence:
            conditions.append(withheld(Reason.DRIVER_FAILS, self._silence))
        return conditions + _incomplete(self.why_no_spec)

    def _remember(self, known: LastKnown) -> None:
        if known == self._last:
            return
        if known.base_spec and self._last.base_spec not in (None, known.base_spec):
            log.info("the base CDI spec is renewed, for containers that start from now on")
        self._last = known
        try:
            make_folder(self._run_folder)
            write_atomically(self._run_folder / _MEMORY, encode(known).encode())
        except OSError as error:
            log.warning("cannot remember the cards in %s: %s", self._run_folder, error.strerror)


async def _answer(call: Watchdog[T]) -> T:
    if not await comes_true(call.has_result, HUNG_SECONDS):
        log.warning("%s; waiting for it", HANGS)
    if not await comes_true(call.has_result, GIVE_UP_SECONDS - HUNG_SECONDS):
        raise UnavailableError("the NVIDIA driver does not answer")
    return call.result()


def _incomplete(gap: str | None) -> list[Condition]:
    return [withheld(Reason.BASE_SPEC_INCOMPLETE, gap)] if gap else []


def _recall(path: Path) -> LastKnown:
    with suppress(OSError, UnicodeError, FormatError):
        return decode(path.read_text(), LastKnown)
    return LastKnown()


def _log(inventory: Inventory) -> None:
    for note in inventory.notes:
        log.warning("%s", note)
    for gpu in inventory.gpus:
        state = f"withheld: {gpu.withheld}" if gpu.withheld else f"{gpu.usable_mib} MiB"
        mark = " (simulated)" if inventory.simulated else ""
        log.info("GPU %s, %s%s: %s", gpu.label, gpu.model, mark, state)


def _with_the_silent(driver: Driver, earlier: list[Card]) -> list[Card]:
    answering = {card.uuid for card in driver.cards}
    silent = [c for c in earlier if c.number in driver.unreadable and c.uuid not in answering]
    return sorted(driver.cards + silent)


def inventory_of(driver: Driver, on_demand: Mapping[str, OnDemand] = {}) -> Inventory:
    return Inventory(
        gpus=tuple(gpus_of(driver, on_demand)),
        driver_version=driver.version,
        simulated=driver.simulated,
        compute_capability=next((card.compute_capability for card in driver.cards), None),
        mig_capable=any(card.mig_capable for card in driver.cards),
        vgpu_guest=any(card.is_vgpu for card in driver.cards),
    )
