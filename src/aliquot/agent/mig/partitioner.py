"""Makes and destroys MIG instances, and knows which are ours. Every call blocks.

RUN_FOLDER/mig.json    Like the instances, it does not outlast a reboot.

An instance is written down before it is made, and struck out only once it is gone. So after a
crash between any two calls, a look at the card says how far things had come.
"""

import logging
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from aliquot.gpu.mig import Divider, GpuInstance, RefusalError, dividing
from aliquot.gpu.nvml import Card, Driver, MigInstance
from aliquot.host.files import make_folder, write_atomically
from aliquot.model.assignment import Assignment
from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.on_demand import MigPlace, OnDemand

log = logging.getLogger(__name__)

Spot = tuple[str, MigPlace]  # a card's UUID, and a place on it


class PlaceTakenError(UnavailableError):
    """By another instance."""


class Entry(Value, frozen=True, kw_only=True):
    pod: str
    card: str
    place: MigPlace
    exists: bool = False  # Its GPU instance is known to be ours.

    @property
    def spot(self) -> Spot:
        return self.card, self.place


class Record(Value, frozen=True, kw_only=True):
    instances: tuple[Entry, ...] = ()


class Made(NamedTuple):
    device: MigInstance
    capabilities: tuple[str, str]  # as the driver names them


class View(NamedTuple):
    """The cards at one moment."""

    driver: Driver  # without our instances
    cards: Mapping[str, OnDemand] = {}
    made: Mapping[Spot, Made] = {}
    problems: Mapping[int, str] = {}  # why none can be made, by a card's index


def spots_of(assignment: Assignment) -> list[Spot]:
    return list(dict.fromkeys((s.uuid, s.place) for s in assignment.slices if s.place))


class Partitioner:
    def __init__(self, run_folder: Path, is_handed_over: Callable[[], bool] = bool) -> None:
        self.entries: tuple[Entry, ...] = ()
        self.stuck: Mapping[Spot, str] = {}  # why
        self.is_handed_over = is_handed_over
        self.is_damaged = False
        self._path = run_folder / "mig.json"
        self._turn = threading.Lock()  # A call that has been given up may still be under way.
        try:
            self.entries = decode(self._path.read_text(), Record).instances
        except FileNotFoundError:
            pass
        except (OSError, UnicodeError, FormatError) as error:
            log.warning("%s: %s; it is written again from the pods", self._path, error)
            self.is_damaged = True

    def look(self, read_driver: Callable[[], Driver], root: str) -> View:
        with self._turn:
            driver = read_driver()
            cards, unreadable, on_demand, problems = [], {}, {}, {}
            made: dict[Spot, Made] = {}
            for card in driver.cards:
                has_ours = any(entry.card == card.uuid for entry in self.entries)
                try:
                    if card.in_mig_mode and (has_ours or self.is_handed_over()):
                        with dividing(card.uuid, root) as divider:
                            card, on_demand[card.uuid], own = self._survey(card, divider)
                        made |= own
                    elif has_ours:
                        self._save(each for each in self.entries if each.card != card.uuid)
                except (RefusalError, OSError) as error:
                    problems[card.number] = str(error)
                    if has_ours:  # Ours would look like anybody's, and be given out again.
                        unreadable[card.number] = f"GPU {card.number} cannot be read: {error}"
                        continue
                cards.append(card)
            driver = driver._replace(cards=cards, unreadable=driver.unreadable | unreadable)
            return View(driver, on_demand, made, problems)

    def make(self, pod: str, spots: Iterable[Spot], root: str) -> None:
        with self._turn:
            for card, place in spots:
                try:
                    with dividing(card, root) as divider:
                        self._make(Entry(pod=pod, card=card, place=place), divider)
                except RefusalError as error:
                    raise UnavailableError(
                        f"cannot make the MIG instance {place}: {error}"
                    ) from error

    def destroy(self, pods: Collection[str], root: str) -> None:
        """Those of pods that have ended. One that stays is `stuck`."""
        with self._turn:
            stuck = {}
            for entry in (each for each in self.entries if each.pod in pods):
                try:
                    with dividing(entry.card, root) as divider:
                        self._destroy(entry.spot, divider)
                except RefusalError as error:
                    stuck[entry.spot] = str(error)
            self.stuck = stuck

    def mend(self, assignments: Mapping[str, Assignment]) -> None:
        """Whatever is at the place of an admitted pod was made for it."""
        with self._turn:
            self._save(
                Entry(pod=pod, card=card, place=place, exists=True)
                for pod, assignment in assignments.items()
                for card, place in spots_of(assignment)
            )
            self.is_damaged = False

    def _survey(self, card: Card, divider: Divider) -> tuple[Card, OnDemand, dict[Spot, Made]]:
        if not (shapes := divider.shapes()):
            raise RefusalError("NVML lists no profile")
        ours, foreign = self._sort_out(card.uuid, divider)
        ids, by_id = divider.devices(), {each.id: place for place, each in ours.items()}
        made, others = {}, []
        for device in card.instances:
            if (place := by_id.get(ids.get(device.uuid, -1))) is None:
                others.append(device)
            elif (instance := ours[place]).compute_ids:
                parent = f"gpu{card.minor}/gi{instance.id}"
                names = f"{parent}/access", f"{parent}/ci{instance.compute_ids[0]}/access"
                made[card.uuid, place] = Made(device, names)
        taken = (slot for each in foreign for slot in range(each.start, each.start + each.size))
        stuck = (slot for place in ours if (card.uuid, place) in self.stuck for slot in place.slots)
        card_mib = max(card.usable_mib, *(shape.memory_mib for shape in shapes))
        on_demand = OnDemand.of(shapes, card_mib, taken, stuck)
        return card._replace(instances=tuple(others), is_on_demand=True), on_demand, made

    def _sort_out(
        self, card: str, divider: Divider
    ) -> tuple[dict[MigPlace, GpuInstance], list[GpuInstance]]:
        """Ours and the others. Afterwards the card's entries are those that exist."""
        found = {
            MigPlace(profile=each.profile, start=each.start, size=each.size): each
            for each in divider.instances()
        }
        ours, entries = {}, []
        for entry in self.entries:
            instance = found.get(entry.place)
            if entry.card != card:
                entries.append(entry)
            # We give none a compute instance before we have recorded that it exists.
            elif instance and (entry.exists or not instance.compute_ids):
                ours[entry.place] = found.pop(entry.place)
                entries.append(structs.replace(entry, exists=True))
        self._save(entries)
        return ours, list(found.values())

    def _make(self, entry: Entry, divider: Divider) -> None:
        place, done = entry.place, structs.replace(entry, exists=True)
        ours, foreign = self._sort_out(entry.card, divider)
        if done in self.entries:
            number, is_complete = ours[place].id, bool(ours[place].compute_ids)
        else:
            for other in (*ours.values(), *foreign):
                if (
                    other.start < place.start + place.size
                    and place.start < other.start + other.size
                ):
                    raise PlaceTakenError(
                        f"another MIG instance has the place of {place}; the container starts "
                        "once that is gone"
                    )
            before = self.entries
            self._save((*before, entry))
            number = divider.create_gpu_instance(place.profile, place.start, place.size)
            self._save((*before, done))
            is_complete = False
        if not is_complete:
            divider.create_compute_instance(number)

    def _destroy(self, spot: Spot, divider: Divider) -> None:
        card, place = spot
        if instance := self._sort_out(card, divider)[0].get(place):
            divider.destroy_compute_instances(instance.id)
            divider.destroy_gpu_instance(instance.id)
            self._save(each for each in self.entries if each.spot != spot)

    def _save(self, entries: Iterable[Entry]) -> None:
        if (entries := tuple(entries)) != self.entries:
            make_folder(self._path.parent)
            write_atomically(self._path, encode(Record(instances=entries)).encode())
            self.entries = entries
