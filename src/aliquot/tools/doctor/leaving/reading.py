"""Reads whatever may depend on aliquot. A list that is refused is an error: it could hide one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from aliquot.admission.kinds import KINDS, POD
from aliquot.kube.claims import read_templates
from aliquot.kube.client import ApiError, Client, Object, Selection, list_all
from aliquot.kube.metadata import annotations_of, name_of
from aliquot.kube.objects import OUR_PODS, PRIORITY_CLASSES, QUOTAS
from aliquot.kube.running_config import read_installed_config
from aliquot.kube.snapshot import read_namespace_labels
from aliquot.model.config import Config
from aliquot.tools.doctor.facts import NodeFacts
from aliquot.tools.doctor.gathering import chosen_nodes, read_webhooks

_HELM_NAMESPACE = "meta.helm.sh/release-namespace"


class Holdings(NamedTuple):
    config: Config | None = None  # None once aliquot is uninstalled, or for the guard alone
    namespaces: Mapping[str, Mapping[str, str]] = {}  # their labels
    workloads: Sequence[Object] = ()
    pods: Sequence[Object] = ()
    quotas: Sequence[Object] = ()
    nodes: Sequence[NodeFacts] = ()
    priority_classes: frozenset[str] = frozenset()  # the chart's
    claim_templates: Mapping[str, Mapping[str, Object]] = {}  # by namespace and name


async def read_holdings(client: Client, own_namespace: str) -> Holdings:
    with suppress(ApiError):
        await read_webhooks(client, own_namespace)
    config = await read_installed_config(client, own_namespace)
    namespaces = await read_namespace_labels(client)
    classes = await list_all(client, PRIORITY_CLASSES, dict)
    ours = (each for each in classes if annotations_of(each).get(_HELM_NAMESPACE) == own_namespace)
    workloads = [
        found | {"kind": kind.name}
        for kind in KINDS.values()
        if kind is not POD
        for found in await list_all(
            client, Selection(kind.plural, api=f"/apis/{kind.api_version}"), dict
        )
        if found["metadata"]["namespace"] != own_namespace
    ]
    return Holdings(
        config=config,
        namespaces=namespaces,
        workloads=workloads,
        pods=await list_all(client, OUR_PODS, dict),
        quotas=await list_all(client, QUOTAS, dict),
        nodes=await chosen_nodes(client, ()),
        priority_classes=frozenset(map(name_of, ours)),
        claim_templates=await read_templates(client),
    )
