"""The room that is kept for pods that wait. It is booked, so nobody else fits or grows into it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from msgspec import structs

from aliquot.model.host import Host
from aliquot.model.quota import PodInfo
from aliquot.placement.placer import Place, Placer
from aliquot.placement.queue.order import Turn
from aliquot.placement.queue.room import Room, is_free
from aliquot.placement.state.load import IDLE, pod_load

PREFIX = "kept-for-"


class Kept(NamedTuple):
    turn: Turn
    room: Room
    leaving: Mapping[str, Place]  # as they were booked at first

    @property
    def keys(self) -> list[str]:
        return [PREFIX + place.pod.key for place in self.room.places]


class KeptRoom:
    """By the key of the pod or the gang.

    Room that drains gives way to any pod ahead in the queue, and counts only as far as the pods
    that it waits for do not hold it. Firm room has been evicted for, or is about to be taken.
    """

    def __init__(self, placer: Placer, on_freed: Callable[[Place], None] = lambda _: None) -> None:
        self.draining: dict[str, Kept] = {}
        self.firm: dict[str, Kept] = {}
        self._placer = placer
        self._on_freed = on_freed

    def get(self, key: str) -> Kept | None:
        return self.draining.get(key) or self.firm.get(key)

    def keep(self, key: str, turn: Turn, room: Room, is_firm: bool = False) -> None:
        self.give_up(key)
        booked = self._placer.booked
        kept = Kept(turn, room, {each: booked[each] for each in room.leaving if each in booked})
        (self.firm if is_firm else self.draining)[key] = kept
        self._book(kept, in_full=is_firm)

    def give_up(self, key: str) -> None:
        if kept := self.draining.pop(key, None) or self.firm.pop(key, None):
            for place in kept.room.places:
                self._release(place)

    def take(self, key: str, uid: str) -> None:
        """One member of a gang takes its place."""
        if kept := self.firm.get(key):
            others = tuple(place for place in kept.room.places if place.pod.key != uid)
            for place in kept.room.places:
                if place.pod.key == uid:
                    self._release(place)
            self.firm[key] = kept._replace(room=kept.room._replace(places=others))

    def _release(self, place: Place) -> None:
        self._placer.release(PREFIX + place.pod.key)
        self.follow(PREFIX + place.pod.key)
        self._on_freed(place)

    def follow(self, key: str) -> None:
        """For a pod that has left or changed its size."""
        for kept in self.draining.values():
            if key in kept.leaving:
                self._book(kept)

    def is_free(self, key: str, gone: Collection[str] = ()) -> bool:
        kept = self.get(key)
        assert kept
        with self._placer.without([*kept.keys, *self._behind(kept.turn), *gone]):
            return is_free(self._placer, kept.room.places)

    def short_of_host(self, pod: PodInfo) -> set[str]:
        """The nodes on which it would take CPU or memory that is kept."""
        places = (p for kept in (self.draining | self.firm).values() for p in kept.room.places)
        return {
            place.node
            for place in places
            if any(place.pod.host) and PREFIX + place.pod.key in self._placer.booked
            if not self._placer.has_host_for(pod, place.node)
        }

    def is_any_behind(self, turn: Turn) -> bool:
        return any(kept.turn >= turn for kept in self.draining.values())

    def set_aside(self, turn: Turn | None = None) -> AbstractContextManager[object]:
        """Without the room that drains for this turn and later ones, or for any."""
        lifted = [kept for kept in self.draining.values() if turn is None or kept.turn >= turn]
        return self._placer.without(key for kept in lifted for key in kept.keys)

    def without_own(self, key: str) -> AbstractContextManager[object]:
        return self._placer.without(kept.keys if (kept := self.get(key)) else ())

    @contextmanager
    def if_others_left(self, turn: Turn) -> Iterator[None]:
        """For asking what a pod could have then. What they would free for one ahead is not its."""
        with ExitStack() as undo:
            undo.enter_context(self.set_aside(turn))
            for kept in self.draining.values():
                if kept.turn < turn:
                    undo.callback(self._book, kept)
                    self._book(kept, in_full=True)
            yield

    def _behind(self, turn: Turn) -> list[str]:
        return [key for kept in self.draining.values() if kept.turn > turn for key in kept.keys]

    def _book(self, kept: Kept, in_full: bool = False) -> None:
        held = self._held_by(kept.leaving)
        for key, place in zip(kept.keys, kept.room.places, strict=True):
            whole = place._replace(pod=place.pod._replace(key=key))
            self._placer.put(whole if in_full or not held else _beyond(whole, held))

    def _held_by(self, leaving: Mapping[str, Place]) -> Counter[tuple[str, str]]:
        """By card or node, and by resource. What they have grown by since does not count."""
        held: Counter[tuple[str, str]] = Counter()
        for key, before in leaving.items():
            if now := self._placer.booked.get(key):
                held += (_amounts(before) & _amounts(now)) - _parkable(now)
        return held


def _amounts(place: Place) -> Counter[tuple[str, str]]:
    amounts = Counter({(place.node, name): n for name, n in place.pod.host._asdict().items()})
    for uuid, load in pod_load(place.assignment.slices).items():
        amounts[uuid, "MiB"], amounts[uuid, "percent"] = load.memory_mib, load.compute_percent
    return amounts


def _parkable(place: Place) -> Counter[tuple[str, str]]:
    """This keeps nobody out, since others may be booked on top of it."""
    loads = pod_load(place.assignment.slices).items()
    return Counter({(uuid, "MiB"): load.parkable_mib for uuid, load in loads})


def _beyond(place: Place, held: Counter[tuple[str, str]]) -> Place:
    """The part that is not `held`, which this uses up. Its quota is kept in full."""
    wanted = _amounts(place)
    rest = wanted - held
    held -= wanted
    loads, slices = pod_load(place.assignment.slices), []
    for piece in place.assignment.slices:
        is_first = loads.pop(piece.uuid, IDLE) is not IDLE  # A MIG instance keeps all its slots.
        # Even with nothing left of it, a slice keeps other modes and domains off its card.
        percent = piece.compute_percent and max(1, is_first * rest[piece.uuid, "percent"])
        mib = is_first * rest[piece.uuid, "MiB"]
        slices.append(structs.replace(piece, role="main", memory_mib=mib, compute_percent=percent))
    host = Host(*(rest[place.node, name] for name in Host._fields))
    on_cards = structs.replace(place.assignment, slices=tuple(slices))
    return Place(place.pod._replace(host=host), place.node, on_cards, charged=place.assignment)
