"""Cordons cards, evicts their pods, and waits until those have gone."""

import asyncio
from collections.abc import Callable
from typing import Literal, NamedTuple, TypedDict

from aliquot.kube.client import ApiError, Client, Object, list_all
from aliquot.kube.objects import live_pod, pods_on
from aliquot.model.inventory import Gpu
from aliquot.model.pod import LivePod
from aliquot.tools.cordon.cordon import Cards, Cordon, cordon, fetch_node, parts_of

POLL_SECONDS = 1.0
# `control` sends a bind up to 3 s after it chose the card, which may have been before the cordon.
SETTLING_SECONDS = 4.0

State = Literal["gone", "ending", "protected", "kept", "would-evict"]

_NO_CONTROLLER = "no controller would create it again; --force evicts it all the same"
_UNREADABLE = "its Assignment cannot be read, so it may be on any card; --force evicts it"


class DrainedPod(TypedDict):
    namespace: str
    name: str
    state: State
    reason: str


class Drain(Cordon):
    drained: bool
    pods: list[DrainedPod]


class _Tenant(NamedTuple):
    pod: LivePod
    objection: str  # to evicting it without --force


async def drain(
    client: Client, cards: Cards, force: bool, seconds: float, tell: Callable[[DrainedPod], None]
) -> Drain:
    """`tell` hears of each pod whenever its state changes. The cordon stays, however this ends."""
    report = await cordon(client, cards)
    clock = asyncio.get_running_loop().time
    began, pods = clock(), dict[str, DrainedPod]()

    def note(uid: str, now: DrainedPod) -> None:
        if pods.get(uid) != now:
            pods[uid] = now
            tell(now)

    while True:
        waited = clock() - began
        tenants = await _tenants(client, cards)
        for uid in sorted(pods.keys() - {tenant.pod.key for tenant in tenants}):
            note(uid, pods[uid] | {"state": "gone", "reason": ""})
        for pod, objection in tenants:
            state, reason = await _evict(client, pod, "" if force else objection, cards.dry_run)
            now = DrainedPod(namespace=pod.namespace, name=pod.name, state=state, reason=reason)
            note(pod.key, now)
        states = {each["state"] for each in pods.values()}
        is_at_rest = states <= {"gone", "kept"} and waited >= SETTLING_SECONDS
        if cards.dry_run or is_at_rest or waited >= seconds:
            drained = states <= {"gone", "would-evict"} | ({"ending"} if cards.dry_run else set())
            return {**report, "drained": drained, "pods": list(pods.values())}
        await asyncio.sleep(POLL_SECONDS)


async def _tenants(client: Client, cards: Cards) -> list[_Tenant]:
    parts = parts_of(await fetch_node(client, cards.node), cards.gpus)
    return await list_all(client, pods_on(cards.node), lambda raw: _tenant(raw, parts))


def _tenant(raw: Object, parts: list[Gpu]) -> _Tenant | None:
    pod = live_pod(raw)
    if pod.holds_gpus and pod.assignment is None:
        return _Tenant(pod, _UNREADABLE)
    own = pod.assignment.uuids if pod.assignment else ()
    name = f"{pod.namespace}/{pod.name}"
    if pod.finished or not any(gpu.uuid in own or name in gpu.held_by for gpu in parts):
        return None
    owners = raw["metadata"].get("ownerReferences", ())
    return _Tenant(pod, "" if any(each.get("controller") for each in owners) else _NO_CONTROLLER)


async def _evict(client: Client, pod: LivePod, objection: str, dry_run: bool) -> tuple[State, str]:
    if not pod.is_staying:
        return "ending", ""
    if objection:
        return "kept", objection
    try:
        await client.evict(pod.namespace, pod.name, pod.key, dry_run)
    except ApiError as error:
        if error.status == 429:
            return "protected", "a disruption budget allows no eviction now"
        if error.status in (403, 500):  # Such as for a pod with two budgets. The others can go.
            return "kept", str(error)
        if error.status not in (404, 409):
            raise
    return "would-evict" if dry_run else "ending", ""
