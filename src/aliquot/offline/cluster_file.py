"""Cluster files, and config files."""

import hashlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta, field

from aliquot.model.config import Config, Effect, Settings
from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.model.grant import uuid_text
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.names import DEFAULT_NAMESPACE
from aliquot.model.quantity import LARGEST_SLICE_MIB, parse_quantity
from aliquot.model.validation import convert
from aliquot.offline.documents import Document, read_documents
from aliquot.offline.text import display_name

T = TypeVar("T")
Name = Annotated[str, Meta(min_length=1)]
MOST_GPUS_OF_A_KIND = 64


class Taint(Settings, frozen=True, kw_only=True):
    key: Name
    value: str = ""
    effect: Effect


class _Cards(Settings, frozen=True, kw_only=True):
    model: Name
    memory_mib: Annotated[int, Meta(ge=1, le=LARGEST_SLICE_MIB)] = field(name="memoryMiB")
    reserved_mib: Annotated[int, Meta(ge=0)] = field(default=0, name="reservedMiB")
    count: Annotated[int, Meta(ge=1, le=MOST_GPUS_OF_A_KIND)] = 1
    mig: tuple[str, ...] = ()


class _Node(Settings, frozen=True, kw_only=True):
    name: Name
    address: str = ""
    cpu: Any = None
    memory: Any = None
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    gpus: tuple[_Cards, ...] = ()
    device_plugin_config: dict[str, Any] = {}


class _ClusterFile(Settings, frozen=True, kw_only=True):
    config: Config = Config()
    nodes: tuple[_Node, ...]


class Node(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: dict[str, Fraction]  # a node has enough of what is not listed
    inventory: Inventory


class Cluster(NamedTuple):
    config: Config
    nodes: list[Node]
    notes: list[str]


def read_config(name: str | None, own_namespace: str) -> tuple[Config, list[str]]:
    """The config, and notes on what it sets in vain."""
    if not name:
        return Config().exempting(own_namespace), []
    document = _only_document(name)
    if document is None:
        raise BadInputError(f"{display_name(name)}: this config is empty; for defaults, write {{}}")
    with document.locating_errors():
        config = convert(document.value, Config)
        _check_config(config, document, ())
    return config.exempting(own_namespace), _notes(config, document, ())


def read_cluster(name: str) -> Cluster:
    document = _only_document(name)
    if document is None:
        raise BadInputError(f"{display_name(name)}: this cluster file is empty; list its nodes")
    with document.locating_errors():
        if isinstance(document.value, dict) and "apiVersion" in document.value:
            raise FieldError((), "this is a manifest; --cluster takes a file that lists nodes")
        file = convert(document.value, _ClusterFile)
        if "config" in document.value:
            _check_config(file.config, document, ("config",))
        nodes: dict[str, Node] = {}
        for index, node in enumerate(file.nodes):
            if node.name in nodes:
                raise FieldError(("nodes", index, "name"), f"{node.name} is used twice; rename one")
            nodes[node.name] = _node(node, ("nodes", index))
    notes = _notes(file.config, document, ("config",))
    return Cluster(file.config.exempting(DEFAULT_NAMESPACE), list(nodes.values()), notes)


def _only_document(name: str) -> Document | None:
    documents = read_documents(name)
    if len(documents) > 1:
        raise BadInputError(
            f"{documents[1].place()}: expected one document; remove this second one"
        )
    return documents[0] if documents else None


def _check_config(config: Config, document: Document, path: FieldPath) -> None:
    """A `scope:` that has lost its value must not become `all` in silence."""
    try:
        if empty := document.keys_without_value(path):
            raise FieldError((empty[0],), "has no value; give one, or remove the key")
        config.check_served()
    except FieldError as error:
        raise error.under(path) from error


def _notes(config: Config, document: Document, path: FieldPath) -> list[str]:
    return [
        f"{document.place((*path, key))}: {key} has no effect in this release"
        for key in config.idle_keys()
    ]


def _node(node: _Node, path: FieldPath) -> Node:
    if node.device_plugin_config:
        raise FieldError(
            (*path, "devicePluginConfig"), "this release does not read NVIDIA's config; remove it"
        )
    capacity = {}
    for resource, amount in (("cpu", node.cpu), ("memory", node.memory)):
        try:
            if amount is not None:
                capacity[resource] = parse_quantity(amount)
        except BadInputError as error:
            raise FieldError((*path, resource), str(error)) from error
    labels = {"kubernetes.io/hostname": node.name, "kubernetes.io/os": "linux"} | node.labels
    return Node(node.name, labels, node.taints, capacity, Inventory(gpus=tuple(_gpus(node, path))))


def _gpus(node: _Node, path: FieldPath) -> Iterator[Gpu]:
    index = 0
    for position, cards in enumerate(node.gpus):
        where = (*path, "gpus", position)
        if cards.mig:
            raise FieldError((*where, "mig"), "this release does not serve MIG; remove it")
        if cards.reserved_mib >= cards.memory_mib:
            raise FieldError((*where, "reservedMiB"), "leaves nothing; keep it under memoryMiB")
        for _ in range(cards.count):
            yield Gpu(
                uuid=uuid_text(hashlib.sha256(f"{node.name}/{index}".encode()).digest()[:16]),
                index=index,
                model=cards.model,
                memory_mib=cards.memory_mib,
                reserved_mib=cards.reserved_mib,
            )
            index += 1
