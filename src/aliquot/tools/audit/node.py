"""Audits a node of a cluster, through pods that take the parts of its tenants."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from aliquot.kube.client import Client, Object
from aliquot.kube.objects import live_node
from aliquot.model import keys
from aliquot.model.errors import UnavailableError
from aliquot.model.variables import VISIBLE_DEVICES
from aliquot.probes.audit import in_pod
from aliquot.probes.audit.facts import Facts, Stranger
from aliquot.probes.pod_log import Tell
from aliquot.tools.pods.cancelling import until_signal
from aliquot.tools.pods.place import Place, node_at
from aliquot.tools.pods.pod import NoRoomError, report_of_pod
from aliquot.tools.smoke.asking import asking_on, suit_to_sharing


class _Visit:
    def __init__(
        self, client: Client, node: Object, place: Place, start_seconds: float, tell: Tell
    ) -> None:
        self._client, self._node, self._place = client, node, place
        self._start_seconds, self._tell = start_seconds, tell

    async def facts(self, allow_busy: bool) -> Facts:
        asking = asking_on(self._node)
        part = in_pod.BOLD_TENANT if allow_busy else in_pod.TENANT
        as_tenant = partial(_as_any_pod, wants_mig=asking.wants_mig)
        replica = _mps_replica(self._node) if asking.is_ours else None
        facts = msgspec.convert(await self._run(part, replica or asking.limits, as_tenant), Facts)
        if not asking.is_ours:
            return _with_replicas(facts, self._node)
        if asking.wants_mig or replica:
            return facts
        try:
            whole = msgspec.convert(await self._run(part, {keys.GPUS: 1}, as_tenant), Facts)
        except NoRoomError:
            self._tell("no whole card is free, so residue is looked for in a slice only")
            return facts
        return with_whole_card(facts, whole)

    async def stranger(self) -> Stranger:
        try:
            return Stranger(await self._run(in_pod.STRANGER, {}, _showing_all))
        except UnavailableError as error:
            return Stranger(problem=str(error))

    async def _run(
        self, part: str, limits: Mapping[str, int | str], adjust: Callable[[Object], None]
    ) -> Any:
        job = self._place.job(self._client, "audit", part, limits, self._start_seconds)
        return await report_of_pod(
            self._client, self._node, job._replace(adjust=adjust), self._tell
        )


async def survey_node(
    place: Place, allow_busy: bool, start_seconds: float, tell: Tell
) -> tuple[Facts, Stranger]:
    async def work() -> tuple[Facts, Stranger]:
        async with node_at(place) as (client, node):
            visit = _Visit(client, node, place, start_seconds, tell)
            return await visit.facts(allow_busy), await visit.stranger()

    return await until_signal(work())


def with_whole_card(in_slice: Facts, whole: Facts) -> Facts:
    """A slice covers little of a card, hides its used memory, and may not hold two contexts."""
    return replace(in_slice, residue=whole.residue, on_chip=whole.on_chip, rotation=whole.rotation)


def _mps_replica(node: Object) -> dict[str, int] | None:
    """What to ask for where every card is under MPS, and so has neither slices nor a whole."""
    inventory = live_node(node).inventory
    offers = [gpu.offer for gpu in inventory.gpus] if inventory else []
    return {offers[0].resource: 1} if offers and all(offer.mps for offer in offers) else None


def _as_any_pod(pod: Object, wants_mig: bool) -> None:
    """With the runtime's own capabilities and seccomp profile, since those are what is audited."""
    del pod["spec"]["containers"][0]["securityContext"]
    suit_to_sharing(pod, wants_mig)


def _showing_all(pod: Object) -> None:
    pod["spec"]["containers"][0]["env"].append({"name": VISIBLE_DEVICES, "value": "all"})


def _with_replicas(facts: Facts, node: Object) -> Facts:
    """From inside, a replica of an idle card looks like a whole one."""
    replicas = node["metadata"].get("labels", {}).get("nvidia.com/gpu.replicas", "1")
    if facts.target.mode == "whole" and replicas not in ("0", "1"):
        return replace(facts, target=replace(facts.target, mode="time-sliced"))
    return facts
