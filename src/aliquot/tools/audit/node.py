"""Audits a node of a cluster, through pods that take the parts of its tenants."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from aliquot.kube.client import Client, Object
from aliquot.kube.nodes import KubeNode, read_node
from aliquot.model import keys
from aliquot.model.errors import UnavailableError
from aliquot.model.variables import VISIBLE_DEVICES
from aliquot.probes.audit.facts import Facts, Stranger
from aliquot.probes.audit.measure import BOLD_TENANT, STRANGER, TENANT
from aliquot.tools.pods.pod import Job, NoRoomError, report_of_pod
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import tell
from aliquot.tools.smoke.asking import asking_on, suit_to_sharing


async def survey_node(
    client: Client, name: str, pod: PodSettings, allow_busy: bool
) -> tuple[Facts, Stranger]:
    node = await read_node(client, name)

    async def run(
        part: str, limits: Mapping[str, int | str], adjust: Callable[[Object], None]
    ) -> Any:
        return await report_of_pod(client, node, Job("audit", part, limits, pod, adjust), tell)

    async def as_tenant(limits: Mapping[str, int | str]) -> Facts:
        part = BOLD_TENANT if allow_busy else TENANT
        report = await run(part, limits, partial(_as_any_pod, wants_mig=asking.wants_mig))
        return msgspec.convert(report, Facts)

    asking = asking_on(node)
    replica = _mps_replica(node) if asking.is_ours else None
    facts = await as_tenant(replica or asking.limits)
    if not asking.is_ours:
        facts = _with_replicas(facts, node)
    elif not (asking.wants_mig or replica):
        try:
            facts = with_whole_card(facts, await as_tenant({keys.GPUS: 1}))
        except NoRoomError:
            tell("no whole card is free, so residue is looked for in a slice only")
    try:
        return facts, Stranger(await run(STRANGER, {}, _showing_all))
    except UnavailableError as error:
        return facts, Stranger(problem=str(error))


def with_whole_card(in_slice: Facts, whole: Facts) -> Facts:
    """A slice covers little of a card, hides its used memory, and may not hold two contexts."""
    return replace(in_slice, residue=whole.residue, on_chip=whole.on_chip, rotation=whole.rotation)


def _mps_replica(node: KubeNode) -> dict[str, int] | None:
    """What to ask for where every card is under MPS, and so has neither slices nor a whole."""
    offers = [gpu.offer for gpu in node.gpus]
    return {offers[0].resource: 1} if offers and all(offer.mps for offer in offers) else None


def _as_any_pod(pod: Object, wants_mig: bool) -> None:
    """With the runtime's own capabilities and seccomp profile, since those are what is audited."""
    del pod["spec"]["containers"][0]["securityContext"]
    suit_to_sharing(pod, wants_mig)


def _showing_all(pod: Object) -> None:
    pod["spec"]["containers"][0]["env"].append({"name": VISIBLE_DEVICES, "value": "all"})


def _with_replicas(facts: Facts, node: KubeNode) -> Facts:
    """From inside, a replica of an idle card looks like a whole one."""
    replicas = node.labels.get("nvidia.com/gpu.replicas", "1")
    if facts.target.mode == "whole" and replicas not in ("0", "1"):
        return replace(facts, target=replace(facts.target, mode="time-sliced"))
    return facts
