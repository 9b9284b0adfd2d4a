"""Takes cards of one node out of service, and puts them back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

from aliquot.kube.client import Client, Ignoring, object_path
from aliquot.kube.nodes import KubeNode
from aliquot.model.cordon import CORDON_ANNOTATION, CORDON_ANNOTATIONS, cordoned_uuids, listed_in
from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.model.inventory import Gpu

MOST_ATTEMPTS = 10

Lists = dict[str, set[str]]  # of UUIDs, by annotation


class Cards(NamedTuple):
    node: str
    gpus: Sequence[str]  # indexes or UUIDs
    dry_run: bool = False


class CardState(TypedDict):
    index: int | None  # None for one that the node no longer has
    uuid: str
    cordoned: bool
    changed: bool


class Cordon(TypedDict):
    simulated: bool
    node: str
    dryRun: bool
    gpus: list[CardState]


async def cordon(client: Client, cards: Cards) -> Cordon:
    def edit(node: KubeNode, lists: Lists) -> list[CardState]:
        parts = parts_of(node, cards.gpus)
        lists[CORDON_ANNOTATION] |= {gpu.card_uuid for gpu in parts}
        return _states(parts, True)

    return await _change(client, cards, edit)


async def uncordon(client: Client, cards: Cards) -> Cordon:
    """HAMi's annotation loses the card too, or it would stay cordoned."""

    def edit(node: KubeNode, lists: Lists) -> list[CardState]:
        gone = sorted(unknown_uuids(node).intersection(cards.gpus))
        parts = parts_of(node, [name for name in cards.gpus if name not in gone])
        for uuids in lists.values():
            uuids -= {*gone, *(uuid for gpu in parts for uuid in (gpu.uuid, gpu.card_uuid))}
        return _states(parts, False) + [
            CardState(index=None, uuid=uuid, cordoned=False, changed=True) for uuid in gone
        ]

    return await _change(client, cards, edit)


def unknown_uuids(node: KubeNode) -> set[str]:
    """Those that are cordoned, and name none of its cards."""
    known = {uuid for gpu in node.gpus for uuid in (gpu.uuid, gpu.card_uuid)}
    return cordoned_uuids(node.annotations) - known


def parts_of(node: KubeNode, names: Sequence[str]) -> list[Gpu]:
    """The named cards, or all of their MIG instances."""
    if names and not node.gpus:
        raise BadInputError(
            node.problem
            or f"no aliquot agent has reported GPUs on {node.name}; see: aliquot doctor"
        )
    indexes = {name: g.index for g in node.gpus for name in (str(g.index), g.uuid, g.card_uuid)}
    for name in names:
        if name not in indexes:
            known = ", ".join(map(str, sorted(set(indexes.values()))))
            raise BadInputError(f"--gpu: node {node.name} has no GPU {name}; it has {known}")
    chosen = {indexes[name] for name in names}
    return [gpu for gpu in node.gpus if gpu.index in chosen]


def _states(parts: list[Gpu], is_cordoned: bool) -> list[CardState]:
    changed = {gpu.index for gpu in parts if gpu.is_cordoned != is_cordoned}
    return [
        CardState(index=index, uuid=uuid, cordoned=is_cordoned, changed=index in changed)
        for index, uuid in {gpu.index: gpu.card_uuid for gpu in parts}.items()
    ]


async def fetch_node(client: Client, name: str) -> KubeNode:
    with Ignoring(404):
        return KubeNode(await client.get(object_path("nodes", name)))
    raise BadInputError(f"there is no node {name}; see: kubectl get nodes")


async def _change(
    client: Client, cards: Cards, edit: Callable[[KubeNode, Lists], list[CardState]]
) -> Cordon:
    """The patch names the version that was read, so that no other cordon is lost."""
    for _ in range(MOST_ATTEMPTS):
        node = await fetch_node(client, cards.node)
        lists = {key: listed_in(node.annotations.get(key, "")) for key in CORDON_ANNOTATIONS}
        states = edit(node, lists)
        annotations = {
            key: ",".join(sorted(uuids)) or None
            for key, uuids in lists.items()
            if uuids != listed_in(node.annotations.get(key, ""))
        }
        version = node.raw["metadata"]["resourceVersion"]
        patch = {"metadata": {"resourceVersion": version, "annotations": annotations}}
        with Ignoring(409):
            if annotations:
                await client.patch(object_path("nodes", node.name), patch, dry_run=cards.dry_run)
            simulated = bool(node.inventory and node.inventory.simulated)
            return Cordon(simulated=simulated, node=node.name, dryRun=cards.dry_run, gpus=states)
    raise UnavailableError(f"node {cards.node} keeps changing; try again")
