"""Cluster files, and config files."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field, structs

from aliquot.model.claims import FIRST_WITH_GATE_ON, release_of, why_off
from aliquot.model.cluster import Cluster
from aliquot.model.config import Config, Settings
from aliquot.model.cordon import cordoned
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.features import feature_labels
from aliquot.model.grant import uuid_text
from aliquot.model.inventory import Gpu, Instance, Inventory
from aliquot.model.mig import parse_layout, usual_shapes
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.node import CORDON, Node, Taint
from aliquot.model.on_demand import OnDemand
from aliquot.model.quantity import LARGEST_SLICE_MIB, parse_quantity
from aliquot.model.sharing import PluginConfig, Profiles
from aliquot.model.validation import convert
from aliquot.tools.files.documents import Document, only_one, parse_documents, read_documents
from aliquot.tools.files.plugin_config import profiles_in, read_profiles
from aliquot.tools.files.text import display_name

Name = Annotated[str, Meta(min_length=1)]
MOST_GPUS_OF_A_KIND = 64
ANOTHER_PLUGIN = "NVIDIA's own plugin is taken to offer it, since nvidiaGpu is ignore"


class _Cards(Settings, frozen=True, kw_only=True):
    model: Name
    memory_mib: Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)] = field(name="memoryMiB")
    reserved_mib: Annotated[int, Meta(ge=0)] = field(default=0, name="reservedMiB")
    count: Annotated[int, Meta(ge=1, le=MOST_GPUS_OF_A_KIND)] = 1
    mig: tuple[str, ...] = ()
    mig_on_demand: bool = False
    uuids: tuple[Name, ...] = ()
    numa_node: Annotated[int, Meta(ge=0)] | None = None
    link: Literal["nvlink", "pcie-switch"] | None = None  # between the cards of this entry
    cordoned: bool = False


class _Node(Settings, frozen=True, kw_only=True):
    name: Name
    address: str = ""
    cpu: Any = None
    memory: Any = None
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    gpus: tuple[_Cards, ...] = ()
    device_plugin_config: dict[str, Any] | str = {}


class _ClusterFile(Settings, frozen=True, kw_only=True):
    config: Config = Config()
    kubernetes: str = "1.36"
    nodes: tuple[_Node, ...]


def read_config(name: str | None, own_namespace: str) -> Config:
    if not name:
        return Config().exempting(own_namespace)
    document = _only_document(name, "this config is empty; for defaults, write {}")
    with document.locating_errors():
        config = convert(document.value, Config)
        _refuse_lost_values(document, ())
    return config.exempting(own_namespace)


def read_cluster(name: str) -> Cluster:
    document = _only_document(name, "this cluster file is empty; list its nodes")
    with document.locating_errors():
        if isinstance(document.value, dict) and "apiVersion" in document.value:
            raise FieldError((), "this is a manifest; --cluster takes a file that lists nodes")
        file = convert(document.value, _ClusterFile)
        if "config" in document.value:
            _refuse_lost_values(document, ("config",))
        nodes: dict[str, Node] = {}
        for index, node in enumerate(file.nodes):
            if node.name in nodes:
                raise FieldError(("nodes", index, "name"), f"{node.name} is used twice; rename one")
            nodes[node.name] = _node(node, ("nodes", index), document, file.config)
        if not (release := release_of(file.kubernetes)):
            raise FieldError(("kubernetes",), "is no version; write one like '1.34'")
    is_alpha = file.config.dra_alpha
    why = why_off(file.kubernetes, is_alpha or release >= FIRST_WITH_GATE_ON, is_alpha)
    return Cluster(
        file.config.exempting(DEFAULT_NAMESPACE), list(nodes.values()), why_no_claims=why
    )


def _only_document(name: str, if_empty: str) -> Document:
    return only_one(read_documents(name), display_name(name), if_empty)


def _refuse_lost_values(document: Document, path: FieldPath) -> None:
    """A `scope:` that has lost its value must not become `all` in silence."""
    if empty := document.keys_without_value(path):
        raise FieldError((*path, empty[0]), "has no value; give one, or remove the key")


def _node(node: _Node, path: FieldPath, document: Document, config: Config) -> Node:
    capacity = {}
    for resource, amount in (("cpu", node.cpu), ("memory", node.memory)):
        try:
            if amount is not None:
                capacity[resource] = parse_quantity(amount)
        except BadInputError as error:
            raise FieldError((*path, resource), str(error)) from error
    gpus = tuple(_gpus(node, path))
    if len({gpu.uuid for gpu in gpus}) < len(gpus):
        raise FieldError((*path, "gpus"), "two cards have one UUID; give each its own")
    plugin_config = PluginConfig()
    if node.device_plugin_config:
        part = document.part((*path, "devicePluginConfig"), node.device_plugin_config)
        plugin_config = _profiles(part).choose(node.labels)
        if config.nvidia_gpu == "ignore":
            gpus = tuple(structs.replace(gpu, withheld=ANOTHER_PLUGIN) for gpu in gpus)
    inventory = plugin_config.applied_to(Inventory(gpus=gpus)).oversold(config.oversell)
    labels = {"kubernetes.io/hostname": node.name, "kubernetes.io/os": "linux"}
    labels |= feature_labels(inventory) | node.labels
    return Node(node.name, labels, node.taints + (CORDON,) * node.cordoned, capacity, inventory)


def _profiles(document: Document) -> Profiles:
    """The config stands in the cluster file, as YAML or as text, or one line names its file."""
    if isinstance(document.value, dict):
        return profiles_in(document)
    if "\n" not in document.value.strip() and ": " not in document.value:
        return read_profiles(str(Path(document.source).parent / document.value.strip()))
    parts = parse_documents("\n" * document.line(()) + document.value, document.source)
    return profiles_in(only_one(parts, document.place(), "devicePluginConfig is empty; remove it"))


def _gpus(node: _Node, path: FieldPath) -> Iterator[Gpu]:
    index = 0
    for position, cards in enumerate(node.gpus):
        where = (*path, "gpus", position)
        if cards.reserved_mib >= cards.memory_mib:
            raise FieldError((*where, "reservedMiB"), "leaves nothing; keep it under memoryMiB")
        if len(cards.uuids) not in (0, cards.count):
            raise FieldError((*where, "uuids"), f"count is {cards.count}; list that many")
        together = range(index, index + cards.count)
        for number in range(cards.count):
            peers = tuple(other for other in together if other != index)
            card = Gpu(
                uuid=cards.uuids[number] if cards.uuids else _made_up_uuid(f"{node.name}/{index}"),
                index=index,
                model=cards.model,
                memory_mib=cards.memory_mib,
                reserved_mib=cards.reserved_mib,
                numa_node=cards.numa_node,
                nvlink_peers=peers if cards.link == "nvlink" else (),
                switch_peers=peers if cards.link == "pcie-switch" else (),
            )
            card = cordoned(card) if cards.cordoned else card
            card = _handed_over(card, cards, where) if cards.mig_on_demand else card
            yield from _instances(card, cards.mig, (*where, "mig")) or [card]
            index += 1


def _handed_over(card: Gpu, cards: _Cards, path: FieldPath) -> Gpu:
    if cards.mig:
        raise FieldError((*path, "migOnDemand"), "cannot stand beside mig; keep one")
    try:
        shapes = usual_shapes(card.model, card.memory_mib)
    except BadInputError as error:
        raise FieldError((*path, "migOnDemand"), str(error)) from error
    return card.handed_over(OnDemand.of(shapes, card.usable_mib))


def _instances(card: Gpu, profiles: tuple[str, ...], path: FieldPath) -> list[Gpu]:
    try:
        layout = parse_layout(profiles, card.memory_mib)
    except BadInputError as error:
        raise FieldError(path, str(error)) from error
    return [
        structs.replace(
            card,
            uuid=_made_up_uuid(f"{card.uuid}/{number}", "MIG"),
            memory_mib=profile.memory_mib,
            reserved_mib=0,
            mig=Instance(
                profile=profile.name, number=number, card_mib=card.usable_mib, card_uuid=card.uuid
            ),
        )
        for number, profile in enumerate(layout)
    ]


def _made_up_uuid(seed: str, kind: str = "GPU") -> str:
    return uuid_text(hashlib.sha256(seed.encode()).digest()[:16], kind)
