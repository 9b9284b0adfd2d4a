"""Which cards a container accepts, and what it would get of each."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from aliquot.model.assignment import Slice
from aliquot.model.grant import MAX_GPUS
from aliquot.model.inventory import Gpu
from aliquot.model.on_demand import MigProfile, OnDemand
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import Ask, Choice, ContainerRequest
from aliquot.model.selectors import selects

_MOST_CHOICES = 128
_MOST_SHOWN = 4


class Condition(NamedTuple):
    holds: Callable[[Gpu], bool]
    lack: str


def conditions(ask: Ask, choice: Choice) -> Iterator[Condition]:
    """What a card must be, however empty it is."""
    if choice.mig:
        yield Condition(
            lambda gpu: gpu.in_mig_mode,
            "there is no MIG instance, and no card on which they are made on demand",
        )
    elif not ask.offer:
        yield Condition(
            lambda gpu: not gpu.in_mig_mode,
            "there are only MIG instances, which need their name or nvidia.com/vgpu-mode: mig",
        )
    if ask.offer:
        yield Condition(lambda gpu: is_offered(ask, gpu), "there is none under that name")
    if not ask.offer:
        yield Condition(
            lambda gpu: not gpu.offer.mps,
            "the cards are shared by MPS, which serves only equal replicas under NVIDIA's name",
        )
    if choice.own_shm:
        yield Condition(
            lambda gpu: not gpu.offer.mps,
            "the cards are shared by MPS, whose tenants get the daemon's /dev/shm; "
            "remove the pod's own mount there",
        )
    if ask.offer and ask.gpus > 1:
        yield Condition(
            lambda gpu: not gpu.offer.only_one,
            "failRequestsGreaterThanOne gives a container only one slice",
        )
    if ask.gpus > MAX_GPUS:
        yield Condition(
            lambda gpu: not gpu.on_demand, f"at most {MAX_GPUS} instances are made for a container"
        )
    if ask.selectors:
        yield Condition(
            lambda gpu: all(selects(each, gpu.model, gpu.card_mib) for each in ask.selectors),
            "no card matches the selectors of its claim",
        )
    if choice.models or choice.not_models or choice.uuids or choice.not_uuids:
        yield from _listed(choice)


@lru_cache(_MOST_CHOICES)
def _listed(choice: Choice) -> list[Condition]:
    """A list is gone through once for each model, and never for each card."""
    is_named = cache(lambda model: any(choice.names(name, model) for name in choice.models))
    is_barred = cache(lambda model: any(choice.names(name, model) for name in choice.not_models))
    uuids, not_uuids = set(choice.uuids), set(choice.not_uuids)
    tests: list[tuple[tuple[str, ...], Callable[[Gpu], bool], str]] = [
        (choice.models, lambda gpu: is_named(gpu.model), "no card matches use-gputype"),
        (
            choice.not_models,
            lambda gpu: not is_barred(gpu.model),
            "every card matches nouse-gputype",
        ),
        (choice.uuids, lambda gpu: gpu.uuid in uuids, "no card is in use-gpuuuid"),
        (choice.not_uuids, lambda gpu: gpu.uuid not in not_uuids, "every card is in nouse-gpuuuid"),
    ]
    return [Condition(holds, f"{lack} {_some(names)}") for names, holds, lack in tests if names]


def _some(names: tuple[str, ...]) -> str:
    """A refusal's text is sent once for every node."""
    more = len(names) - _MOST_SHOWN
    return ",".join(names[:_MOST_SHOWN]) + f" and {more} more" * (more > 0)


def is_offered(ask: Ask, gpu: Gpu) -> bool:
    """Under the name by which it asks."""
    if gpu.on_demand:
        return profile_for(ask, gpu.on_demand) is not None
    return gpu.offer.resource == ask.offer


@lru_cache(_MOST_CHOICES)
def profile_for(ask: Ask, card: OnDemand) -> MigProfile | None:
    """The one that it names, or else the smallest with enough memory and compute."""
    if ask.offer:
        return next((each for each in card.possible if each.resource == ask.offer), None)
    least_mib = ask.memory_on(card.card_mib) if ask.is_sized else 0
    all_slices = max((each.compute_slices for each in card.profiles), default=0)
    least_slices = all_slices * (ask.compute_percent or 0) / 100
    enough = (p for p in card.possible if p.memory_mib >= least_mib)
    return next((each for each in enough if each.compute_slices >= least_slices), None)


def needed_mib(ask: Ask, gpu: Gpu) -> int:
    """The least that the card must have. Of a MIG instance, a percentage means one of its card."""
    if gpu.on_demand and (profile := profile_for(ask, gpu.on_demand)):
        return profile.memory_mib
    if ask.offer:
        return gpu.share_mib
    return ask.memory_on(gpu.card_mib) if ask.is_sized else gpu.usable_mib


def slice_of(wanted: ContainerRequest, gpu: Gpu, replicas: int = 1) -> Slice | None:
    """None if even the empty card could not give it."""
    if gpu.on_demand:
        return _instance_for(wanted, gpu, gpu.on_demand)
    ask = wanted.ask
    memory_mib, compute = needed_mib(ask, gpu) * replicas, ask.compute_percent
    if not SMALLEST_SLICE_MIB <= memory_mib <= gpu.usable_mib:
        return None
    if gpu.offer.mps:
        compute = 100 // gpu.offer.replicas * replicas
    whole = _takes_all(ask, gpu, memory_mib)
    can_park = not (whole or gpu.offer.mps or gpu.mig)
    return Slice(
        container=wanted.name,
        role=wanted.role,
        uuid=gpu.uuid,
        memory_mib=gpu.usable_mib if whole else memory_mib,
        compute_percent=None if whole else compute,
        whole=whole,
        enforced=wanted.enforced or whole,
        schedule_only=wanted.schedule_only,
        mps=gpu.offer.mps,
        card_mib=gpu.card_mib,
        park_after_seconds=wanted.park_after_seconds if can_park else None,
    )


def _instance_for(wanted: ContainerRequest, gpu: Gpu, card: OnDemand) -> Slice | None:
    """One, at a place that the search has yet to settle."""
    if (profile := profile_for(wanted.ask, card)) is None:
        return None
    return Slice(
        container=wanted.name,
        role=wanted.role,
        uuid=gpu.uuid,
        memory_mib=profile.memory_mib,
        whole=True,
        card_mib=gpu.card_mib,
        place=profile.free_places(0)[0],
    )


def _takes_all(ask: Ask, gpu: Gpu, memory_mib: int) -> bool:
    if ask.offer:
        return gpu.offer.replicas == 1
    if ask.takes_card == "when-full":
        return gpu.usable_mib - memory_mib < SMALLEST_SLICE_MIB
    return ask.takes_card == "always" or not ask.is_sized
