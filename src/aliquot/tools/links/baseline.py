"""The figures of an earlier run, and how today's compare."""

from collections.abc import Iterator, Sequence

from aliquot.model import codec
from aliquot.model.errors import BadInputError, FormatError
from aliquot.tools.links.rates import has_c2c
from aliquot.tools.links.survey import Gpu, Role, Survey
from aliquot.tools.links.verdicts import Verdict, named

TOLERANCE_PERCENT = 10.0

_FIX = "Find what has changed. If it was meant, store a new baseline with --save."
_COPIES: dict[str, Role] = {"hostToDevice": "host-to-device", "deviceToHost": "device-to-host"}
_MEANINGS = {
    "pcieGeneration": "PCIe generation",
    "pcieWidth": "PCIe width",
    "nvlink": "GB/s of active NVLinks",
    "hostToDevice": "host-to-device GB/s",
    "deviceToHost": "device-to-host GB/s",
}


class Card(codec.Value, frozen=True, kw_only=True):
    index: int
    model: str = ""
    uuid: str = ""
    bus_id: str = ""
    figures: dict[str, float] = {}  # in each, more is better
    peers: dict[int, float] = {}  # GB/s, by the peer's place in the list; 0 without peer access


class Baseline(codec.Value, frozen=True, kw_only=True):
    simulated: bool
    gpus: tuple[Card, ...]


def baseline_of(machines: Sequence[Survey], simulated: bool) -> Baseline:
    cards: list[Card] = []
    for machine in machines:
        places = {gpu.index: len(cards) + place for place, gpu in enumerate(machine.gpus)}
        cards += (_card(gpu, machine, places) for gpu in machine.gpus)
    return Baseline(simulated=simulated, gpus=tuple(cards))


def read_baseline(name: str, text: str) -> Baseline:
    try:
        return codec.decode(text, Baseline)
    except FormatError as error:
        raise BadInputError(f"{name}: {error}; --baseline takes what --save wrote") from error


def _card(gpu: Gpu, machine: Survey, places: dict[int, int]) -> Card:
    """Where several tools measured one thing, the best figure stands."""
    figures: dict[str, float | None] = {
        key: max((each.value for each in machine.readings(role) if each.gpu is gpu), default=None)
        for key, role in _COPIES.items()
    }
    if (link := gpu.pcie) and not has_c2c(gpu):
        figures["pcieGeneration"] = link.max_generation if link.idle else link.generation
        figures["pcieWidth"] = link.width
    if gpu.nvlinks is not None:
        figures["nvlink"] = round(sum(gpu.nvlinks), 3)
    denied = (each for each in machine.readings("peer-access") if not each.value)
    readings = sorted((*denied, *machine.readings("peer")), key=lambda each: each.value)
    return Card(
        index=gpu.index,
        model=gpu.model,
        uuid=gpu.uuid,
        bus_id=gpu.bus_id,
        figures={key: figure for key, figure in figures.items() if figure is not None},
        peers={places[each.peer.index]: each.value for each in readings if each.gpu is gpu},
    )


def compare(before: Baseline, now: Baseline, tolerance: float) -> Iterator[Verdict]:
    found = {place: _find(card, now) for place, card in enumerate(before.gpus)}
    places = {place: match for place, match in found.items() if match is not None}
    compared, unmeasured = 0, []
    for place, old in enumerate(before.gpus):
        if place not in places:
            yield Verdict("fail", _name(old), "this card of the baseline is missing.", _FIX)
            continue
        new = now.gpus[places[place]]
        if not (old.uuid and new.uuid):
            yield Verdict("pass", f"GPU{new.index}", "matched by its place, for want of a UUID.")
        for meaning, was, figure in _figures(old, new, now, places):
            if figure is None:
                unmeasured.append(meaning)
                continue
            compared += 1
            if was > 0 and (drop := round(100 * (1 - figure / was), 6)) > tolerance:
                text = f"{meaning} dropped by {drop:.1f}%, from {was:g} to {figure:g}."
                yield Verdict("fail", _name(new), text, _FIX)
    for place, card in enumerate(now.gpus):
        if place not in places.values():
            yield Verdict("warn", _name(card), "this card is not in the baseline.")
    if unmeasured:
        yield Verdict("not-tested", "", f"In the baseline, but not known now: {named(unmeasured)}.")
    summary = f"{compared} figures were compared, with a tolerance of {tolerance:g}%."
    yield Verdict("pass" if compared else "not-tested", "", summary)


def _find(old: Card, now: Baseline) -> int | None:
    """The bandwidth tools and the topology name no UUID, and then the card's place must do."""
    for place, new in enumerate(now.gpus):
        key = next((k for k in ("uuid", "bus_id") if getattr(old, k) and getattr(new, k)), "index")
        if getattr(old, key) == getattr(new, key):
            return place
    return None


def _figures(
    old: Card, new: Card, now: Baseline, places: dict[int, int]
) -> Iterator[tuple[str, float, float | None]]:
    for key, was in old.figures.items():
        yield _MEANINGS.get(key, key), was, new.figures.get(key)
    for peer, was in old.peers.items():
        if peer in places:
            yield f"GB/s to GPU{now.gpus[places[peer]].index}", was, new.peers.get(places[peer])


def _name(card: Card) -> str:
    identity = card.uuid or card.bus_id
    return f"GPU{card.index}" + (f" ({identity})" if identity else "")
