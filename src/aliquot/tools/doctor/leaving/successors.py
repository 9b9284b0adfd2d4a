"""The systems that can take aliquot's place, and how a template asks each for a GPU."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from aliquot.admission.forms import hami, kai, volcano
from aliquot.admission.forms.fraction import TEMPLATE_OFFSET
from aliquot.admission.forms.hami import PerCardKeys
from aliquot.kube.client import Object
from aliquot.model import keys
from aliquot.model.errors import BadInputError
from aliquot.model.quantity import parse_quantity
from aliquot.model.request import Ask, ContainerRequest


class Wording(NamedTuple):
    limits: Mapping[str, str]
    annotations: Mapping[str, str] = {}
    loss: str = ""


class GpuContainer(NamedTuple):
    wanted: ContainerRequest
    limits: Object  # its GPU keys
    is_first: bool
    forms: list[str]  # of all the pod's GPU containers
    section: str  # of the pod's spec
    requested_keys: list[str]


class Successor(NamedTuple):
    title: str
    serves: Callable[[GpuContainer], bool]  # as it stands, and with the same meaning
    wording: Callable[[GpuContainer], Wording | None]  # None if it has no such thing
    scheduler: str | None = None  # that a pod in its own form must have
    is_named_by_webhook: bool = False  # which leaves a pod of any other scheduler alone
    has_own_plugin: bool = False
    quota_keys: tuple[str, ...] = ()  # that it holds, beyond those that Kubernetes does
    quota_fix: str = f"limit requests.{keys.NVIDIA_GPU} in its place"


def _per_card(theirs: PerCardKeys, ask: Ask) -> Wording:
    limits, loss = {theirs.cards: ask.gpus}, ""
    if _is_slice(ask) and ask.memory_mib:
        limits[theirs.memory] = ask.memory_mib
    elif _is_slice(ask) and ask.share:
        limits[theirs.memory_percent] = percent = math.ceil(100 * ask.share)
        loss = f"It is rounded up to {percent}%" * (percent != 100 * ask.share)
    if _is_slice(ask) and ask.compute_percent:
        limits[theirs.compute] = ask.compute_percent
    return Wording({key: str(value) for key, value in limits.items()}, loss=loss)


def _read_alike(theirs: PerCardKeys, container: GpuContainer, *others: str) -> bool:
    """Neither system has fractions or units: it would take 4Gi for four billion MiB."""
    ask, limits = container.wanted.ask, container.limits
    with suppress(BadInputError):
        memory = parse_quantity(limits.get(theirs.memory, 0))
        is_stored_fraction = parse_quantity(limits.get(theirs.cards, 1)) > TEMPLATE_OFFSET
        is_theirs = bool(limits) and limits.keys() <= {*theirs, *others}
        return is_theirs and not is_stored_fraction and ask.memory_mib in (None, memory)
    return False


def _is_slice(ask: Ask) -> bool:
    return ask.is_sized and ask.takes_card != "always"


def _is_offer(container: GpuContainer) -> bool:
    """NVIDIA's plugin serves its own names, but no key beside them."""
    return bool(container.wanted.ask.offer) and all(map(keys.is_offer, container.limits))


def _whole_gpus(container: GpuContainer) -> Wording:
    ask = container.wanted.ask
    loss = "It gets whole GPUs in that place" * _is_slice(ask)
    return Wording({ask.offer or keys.NVIDIA_GPU: str(ask.gpus)}, loss=loss)


def _hami_serves(container: GpuContainer) -> bool:
    if container.wanted.ask.offer.startswith(keys.MIG_PREFIX):
        return _is_offer(container)
    is_kais = container.wanted.form == kai.KAI.name
    return not is_kais and _read_alike(hami.KEYS, container, keys.HAMI_PRIORITY)


def _for_hami(container: GpuContainer) -> Wording | None:
    """A replica's size is in a node's config, which HAMi does not read."""
    ask = container.wanted.ask
    return _per_card(hami.KEYS, ask) if ask.offer in ("", keys.NVIDIA_GPU) else None


def _volcano_serves(container: GpuContainer) -> bool:
    """Its plugin acts on the count alone, and a percentage outranks a size."""
    has = container.limits.keys()
    is_plain = (
        keys.VOLCANO_GPUS in has and not {volcano.KEYS.memory, volcano.KEYS.memory_percent} <= has
    )
    is_read = container.wanted.role == "main" and is_plain and _read_alike(volcano.KEYS, container)
    return is_read or _is_offer(container)


def _for_volcano(container: GpuContainer) -> Wording | None:
    if container.wanted.ask.offer:
        return _whole_gpus(container)
    return (
        _per_card(volcano.KEYS, container.wanted.ask) if container.wanted.role == "main" else None
    )


def _kai_serves(container: GpuContainer) -> bool:
    is_fraction = container.wanted.form == kai.KAI.name and not container.limits
    return _is_offer(container) or (is_fraction and len(set(container.forms)) == 1)


def _for_kai(container: GpuContainer) -> Wording | None:
    """KAI refuses a pod that has both a fraction and whole GPUs, and has one fraction in a pod."""
    ask = container.wanted.ask
    if not _is_slice(ask) or ask.share == 1:
        return _whole_gpus(container)
    if len(container.forms) > 1:
        return None
    size = {kai.FRACTION: f"{float(ask.share):.6f}".rstrip("0")} if ask.share else {}
    annotations = size or {kai.MEMORY: str(ask.memory_mib)}
    if ask.gpus > 1:
        annotations[kai.DEVICES] = str(ask.gpus)
    if not container.is_first:
        annotations[kai.CONTAINER] = container.wanted.name
    return Wording({}, annotations, "It loses its compute share" * bool(ask.compute_percent))


NVIDIA = Successor("NVIDIA's plugin", _is_offer, _whole_gpus)
SUCCESSORS = {
    "hami": Successor(
        "HAMi",
        _hami_serves,
        _for_hami,
        scheduler="hami-scheduler",
        is_named_by_webhook=True,
        has_own_plugin=True,
        quota_keys=(f"limits.{keys.HAMI_MEMORY}", f"limits.{keys.HAMI_COMPUTE}"),
        quota_fix=f"limit limits.{keys.HAMI_MEMORY}, in MiB, in its place",
    ),
    "kai": Successor(
        "KAI",
        _kai_serves,
        _for_kai,
        scheduler="kai-scheduler",
        quota_fix="give the namespace's pods a KAI queue with a GPU limit in its place",
    ),
    "volcano": Successor(
        "Volcano",
        _volcano_serves,
        _for_volcano,
        scheduler="volcano",
        has_own_plugin=True,
        quota_fix=f"limit requests.{keys.VOLCANO_MEMORY}, in MiB, in its place",
    ),
    "nvidia": NVIDIA,
}
