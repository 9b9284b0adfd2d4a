"""What a pod counts for under each key that a ResourceQuota can limit."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple

from msgspec import structs

from aliquot.model import keys
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.config import Config
from aliquot.model.quantity import LARGEST_SLICE_MIB, MIB
from aliquot.model.quota import Quota
from aliquot.model.request import WHOLE_CARD, ContainerRequest, Request, peak

Measure = Callable[[Slice], Fraction]


def _memory(piece: Slice) -> Fraction:
    return Fraction(piece.memory_mib)


def _part_of_card(piece: Slice) -> Fraction:
    return Fraction(piece.memory_mib, piece.card_mib or piece.memory_mib)


def _memory_percent(piece: Slice) -> Fraction:
    return 100 * _part_of_card(piece)


def _compute(piece: Slice) -> Fraction:
    return _memory_percent(piece) if piece.whole else Fraction(piece.compute_percent or 0)


class _Meter(NamedTuple):
    forms: tuple[str, ...]  # whose key this is
    measure: Measure | None = None  # None counts GPUs
    unit: str = ""


_NVIDIA = ("nvidia", "hami", "offer")
_ALIYUN = ("aliyun-gib", "aliyun-mib")
_METERS = {
    keys.MEMORY: _Meter((), _memory, " MiB"),
    keys.COMPUTE: _Meter((), _compute, "%"),
    keys.GPUS: _Meter((), lambda piece: Fraction(1)),
    keys.THOUSANDTHS: _Meter((), lambda piece: WHOLE_CARD * _part_of_card(piece)),
    keys.NVIDIA_GPU: _Meter(_NVIDIA),
    keys.HAMI_MEMORY: _Meter(_NVIDIA, _memory, " MiB"),
    keys.HAMI_MEMORY_PERCENT: _Meter(_NVIDIA, _memory_percent, "%"),
    keys.HAMI_COMPUTE: _Meter(_NVIDIA, _compute, "%"),
    keys.VOLCANO_GPUS: _Meter(("volcano",)),
    keys.VOLCANO_MEMORY: _Meter(("volcano",), _memory, " MiB"),
    keys.VOLCANO_MEMORY_PERCENT: _Meter(("volcano",), _memory_percent, "%"),
    keys.VOLCANO_COMPUTE: _Meter(("volcano",), _compute, "%"),
    keys.HUAWEI_MEMORY: _Meter(("huawei",), _memory, " MiB"),
    keys.HUAWEI_COMPUTE: _Meter(("huawei",), _compute, "%"),
    keys.ALIYUN_MEMORY: _Meter(_ALIYUN, _memory, " MiB"),
    keys.ALIYUN_COMPUTE: _Meter(_ALIYUN, _compute, "%"),
}
_BY_NAME_ALONE = _Meter(())
_FOR_EVERY_FORM = (keys.MEMORY, keys.COMPUTE, keys.GPUS, keys.THOUSANDTHS)
# Kubernetes counts a pod's totals, which cannot change. We add what it has grown by, in any form.
_GROWTH = {total: _METERS[key] for key, total in keys.TOTAL_OF.items()}


def is_metered(resource: str) -> bool:
    return resource in _METERS or resource in _GROWTH or keys.is_offer(resource)


def unit_of(resource: str) -> str:
    return (_METERS.get(resource) or _GROWTH.get(resource, _BY_NAME_ALONE)).unit


def amount_text(resource: str, amount: Fraction) -> str:
    return f"{round(float(amount), 3):.12g}{unit_of(resource)}"


def in_our_unit(resource: str, amount: Fraction, config: Config) -> Fraction:
    """From a quota's own figure. Memory becomes MiB."""
    if resource == keys.HUAWEI_MEMORY:
        return amount * keys.HUAWEI_UNIT_MIB
    if resource == keys.ALIYUN_MEMORY:
        return amount * keys.ALIYUN_UNIT_MIB[config.aliyun_memory_unit]
    is_bytes = unit_of(resource) == " MiB" and amount > 8 * LARGEST_SLICE_MIB - 1
    return amount / MIB if resource in (keys.MEMORY, keys.TOTAL_MEMORY) or is_bytes else amount


def charge(
    resource: str, quota: Quota, request: Request | None, given: Assignment
) -> Fraction | None:
    """None if that depends on what could not be read: the Request, or `given`, which is empty."""
    if resource in _GROWTH:
        return _grown_by(resource, request, given)
    meter = _METERS.get(resource, _BY_NAME_ALONE)
    if request is None:
        return _booked(given.slices, meter.measure) if meter.measure and given.slices else None
    counted = [each for each in request.containers if _counts(each, resource, quota)]
    if counted and not given.slices:
        return None
    if meter.measure is None:
        return peak((each.role, _gpus(each, resource, given)) for each in counted)
    names = {each.name for each in counted}
    return _booked((piece for piece in given.slices if piece.container in names), meter.measure)


def least_charge(
    resource: str, quota: Quota, request: Request, options: list[list[Slice]]
) -> Fraction:
    """`options` has, for each container, what one of its GPUs or replicas might be."""
    measure = _METERS.get(resource, _BY_NAME_ALONE).measure

    def least(wanted: ContainerRequest, pieces: list[Slice]) -> Fraction:
        if measure is None and _is_own(wanted, resource):
            return _as_written(wanted)
        if resource == keys.GPUS and wanted.ask.offer and not all(p.whole for p in pieces):
            return Fraction(1)  # Replicas on one card are one slice.
        return min(map(measure or _part_of_card, pieces)) * wanted.ask.gpus

    return peak(
        (wanted.role, least(wanted, pieces))
        for wanted, pieces in zip(request.containers, options, strict=True)
        if _counts(wanted, resource, quota)
    )


def _grown_by(resource: str, request: Request | None, given: Assignment) -> Fraction:
    measure = _GROWTH[resource].measure
    assert measure
    shares = {each.name: each.ask.compute_percent for each in request.containers} if request else {}

    def growth(piece: Slice) -> Fraction:
        share = shares.get(piece.container)
        first = structs.replace(piece, memory_mib=piece.assigned_mib, compute_percent=share)
        return max(Fraction(0), measure(piece) - measure(first))

    return _booked((piece for piece in given.slices if piece.assigned_mib), growth)


def _is_own(wanted: ContainerRequest, resource: str) -> bool:
    if wanted.ask.offer not in ("", keys.NVIDIA_GPU):
        return wanted.ask.offer == resource
    return wanted.form in _METERS.get(resource, _BY_NAME_ALONE).forms


def _counts(wanted: ContainerRequest, resource: str, quota: Quota) -> bool:
    """A vendor's key also counts other forms, or changing syntax would be a way out of it. But a
    quota that has a key for that other form has spoken for it, and NVIDIA's counts stay apart."""
    if resource in _FOR_EVERY_FORM or _is_own(wanted, resource):
        return True
    is_named = wanted.ask.offer not in ("", keys.NVIDIA_GPU)
    if resource not in _METERS or (is_named and _METERS[resource].measure is None):
        return False
    listed = (limit.resource for limit in quota.limits)
    return not any(other == keys.MEMORY or _is_own(wanted, other) for other in listed)


def _gpus(wanted: ContainerRequest, resource: str, given: Assignment) -> Fraction:
    """The number that the pod wrote under this key, or else its parts of cards."""
    if not _is_own(wanted, resource):
        return sum(map(_part_of_card, given.of(wanted.name)), Fraction(0))
    first = next(iter(given.of(wanted.name)), None)
    # A fraction or a replica stands for memory, so resizing is no way out of this quota.
    if first and first.assigned_mib and (wanted.ask.offer or wanted.ask.memory_thousandths):
        return _as_written(wanted) * Fraction(first.memory_mib, first.assigned_mib)
    return _as_written(wanted)


def _as_written(wanted: ContainerRequest) -> Fraction:
    is_fraction = wanted.ask.memory_thousandths is not None
    return (is_fraction and wanted.ask.share) or Fraction(wanted.ask.gpus)


def _booked(slices: Iterable[Slice], measure: Measure) -> Fraction:
    """The sum of each card's peak, as in the ledger."""
    by_card: dict[object, list[Slice]] = {}
    for piece in slices:
        by_card.setdefault((piece.uuid, piece.place), []).append(piece)
    peaks = (peak((piece.role, measure(piece)) for piece in card) for card in by_card.values())
    return sum(peaks, Fraction(0))
