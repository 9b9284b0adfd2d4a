"""Cards that an administrator has taken out of service. Their pods run on, and no new one comes.

The node's annotations list them by UUID, since an index moves when a card is lost. Whoever reads
the node applies them, so a cordon holds also while the node's agent is down.
"""

from collections.abc import Iterable, Mapping, Set

from msgspec import structs

from aliquot.model.conditions import Reason, withheld
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.names import PREFIX
from aliquot.model.node import Node

CORDON_ANNOTATION = PREFIX + "cordon"
CORDON_ANNOTATIONS = (CORDON_ANNOTATION, "hami.io/device-cordon")
CORDONED = withheld(Reason.CORDONED, "it is cordoned")


def listed_in(text: str) -> set[str]:
    return {uuid.strip() for uuid in text.split(",")} - {""}


def cordoned_uuids(annotations: Mapping[str, str]) -> set[str]:
    return listed_in(",".join(annotations.get(key, "") for key in CORDON_ANNOTATIONS))


def with_cordons(inventory: Inventory, uuids: Set[str]) -> Inventory:
    """A card's UUID stands for all of its MIG instances."""
    if not uuids:
        return inventory
    gpus = (cordoned(gpu) if {gpu.uuid, gpu.card_uuid} & uuids else gpu for gpu in inventory.gpus)
    return structs.replace(inventory, gpus=tuple(gpus))


def cordoned(gpu: Gpu) -> Gpu:
    """Any other reason to withhold it is graver, and stays the one that is shown."""
    conditions = (*gpu.conditions, CORDONED)
    return structs.replace(gpu, withheld=gpu.withheld or CORDONED.message, conditions=conditions)


def cordoned_cards(gpus: Iterable[Gpu]) -> list[int]:
    return sorted({gpu.index for gpu in gpus if gpu.is_cordoned})


def cordon_notes(nodes: Iterable[Node]) -> list[str]:
    texts = ((n.name, cordon_text(cordoned_cards(n.inventory.gpus), n.is_cordoned)) for n in nodes)
    return [f"{name}: {text}" for name, text in texts if text]


def cordon_text(indexes: Iterable[int], is_node_cordoned: bool = False) -> str:
    """What is cordoned of one node. Empty if nothing is."""
    numbers = list(dict.fromkeys(map(str, indexes)))
    cards = f"GPU{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
    parts = ["the node"] * is_node_cordoned + [cards] * bool(numbers)
    verb = "are" if is_node_cordoned + len(numbers) > 1 else "is"
    return f"{' and '.join(parts)} {verb} cordoned" if parts else ""
