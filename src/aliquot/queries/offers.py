"""What a cluster offers under NVIDIA's names."""

from collections.abc import Container, Iterable
from typing import TypedDict

from aliquot.model.cards import profile_for, slice_of
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.request import Ask, ContainerRequest
from aliquot.placement.filter.search import mixes_modes
from aliquot.placement.state.ledger import NodeInfo


class OfferRow(TypedDict):
    model: str
    resource: str
    cards: int
    slicesPerCard: int
    sliceMiB: int
    total: int
    free: int


class Offers(TypedDict):
    simulated: bool
    offers: list[OfferRow]


def offers_report(
    nodes: Iterable[NodeInfo], config: Config, cordoned: Container[str] = ()
) -> Offers:
    """Nothing is free on the nodes that are named as `cordoned`."""
    nodes = [node for node in nodes if node.inventory]
    free: dict[tuple[str, str, int, int], list[int]] = {}  # on each card of a kind
    for node in nodes:
        by_card: dict[tuple[int, str, int], list[Gpu]] = {}
        for gpu in (gpu for gpu in node.gpus if gpu.offer.resource):
            by_card.setdefault((gpu.index, gpu.offer.resource, gpu.share_mib), []).append(gpu)
        for (_, resource, mib), parts in by_card.items():
            kind = parts[0].model, resource, sum(gpu.offer.replicas for gpu in parts), mib
            left = sum(free_slices(gpu, node, config, resource) for gpu in parts)
            free.setdefault(kind, []).append(0 if node.name in cordoned else left)
        for gpu, card in ((gpu, gpu.on_demand) for gpu in node.gpus if gpu.on_demand):
            for profile in card.possible:
                kind = gpu.model, profile.resource, card.most_of(profile), profile.memory_mib
                left = free_slices(gpu, node, config, profile.resource)
                free.setdefault(kind, []).append(0 if node.name in cordoned else left)
    rows = [
        OfferRow(
            model=model,
            resource=resource,
            cards=len(cards),
            slicesPerCard=slices,
            sliceMiB=mib,
            total=slices * len(cards),
            free=sum(cards),
        )
        for (model, resource, slices, mib), cards in sorted(free.items())
    ]
    simulated = any(node.inventory and node.inventory.simulated for node in nodes)
    return {"simulated": simulated, "offers": rows}


def free_slices(gpu: Gpu, node: NodeInfo, config: Config, name: str) -> int:
    """How many more pods, each asking for one under that name, the card would take."""
    piece = slice_of(ContainerRequest(name="", form="", ask=(ask := Ask(offer=name))), gpu)
    if not piece or gpu.withheld or node.why_closed() or node.opponents_of(piece):
        return 0
    load = node.load(gpu)
    if gpu.on_demand and (profile := profile_for(ask, gpu.on_demand)):
        return len(profile.free_places(load.taken_slots(gpu)))
    if mixes_modes(piece, load, config):
        return 0
    limits = [gpu.offer.replicas, node.free_mib(gpu) // piece.memory_mib]
    if piece.compute_percent:
        limits.append((100 - load.compute_percent) // piece.compute_percent)
    return min(limits)
