"""CPU and memory for a check's pod, where its namespace's quota demands that a pod name them.

Elsewhere the pod names none: a limit would slow what is measured.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from fractions import Fraction

from aliquot.kube.client import ApiError, Client, Object, Selection, list_all
from aliquot.model.podspec import field_at
from aliquot.model.quantity import MIB, parse_quantity
from aliquot.probes.pod_log import Tell

_REQUESTS = {"cpu": Fraction(1, 10), "memory": Fraction(256 * MIB)}
_LIMITS = {"cpu": Fraction(8), "memory": Fraction(16384 * MIB)}
_DEMAND = re.compile(r"\b((?:limits\.|requests\.)?(?:cpu|memory)) for: ")
# A quota goes on counting the check's last pod for a moment after that has gone.
_TRIES, _PAUSE_SECONDS = 10, 0.5


async def create_within_quota(client: Client, namespace: str, pod: Object, tell: Tell) -> Object:
    resources = pod["spec"]["containers"][0]["resources"]
    own, demanded, added = dict(resources), set[str](), {}
    for tries_left in reversed(range(_TRIES)):
        try:
            created = await client.create("pods", namespace, pod)
            break
        except ApiError as error:
            more = demands_in(str(error)) - demanded
            if not (tries_left and (more or (demanded and "exceeded quota" in str(error)))):
                raise
        await asyncio.sleep(0 if more else _PAUSE_SECONDS)
        demanded |= more
        quotas = await _listed(client, Selection("resourcequotas", namespace=namespace))
        ranges = await _listed(client, Selection("limitranges", namespace=namespace))
        added = resources_for(demanded, quotas, ranges)
        resources |= {part: {**own.get(part, {}), **amounts} for part, amounts in added.items()}
    if limits := ", ".join(f"{key}: {value}" for key, value in added.get("limits", {}).items()):
        tell(f"the quota in {namespace} demands limits, so the pod is held to {limits}")
    return created


def demands_in(refusal: str) -> set[str]:
    return set(_DEMAND.findall(refusal.partition("must specify")[2]))


def resources_for(
    demanded: Set[str], quotas: Sequence[Object], ranges: Sequence[Object]
) -> dict[str, dict[str, str]]:
    """Small requests, and limits as high as the namespace has room for, up to what is of use."""
    resources: dict[str, dict[str, str]] = {"requests": {}, "limits": {}}
    for name in sorted({key.rpartition(".")[2] for key in demanded}):
        room = [*_room(quotas, name), *_room(quotas, f"requests.{name}")]
        limit_room = [*_room(quotas, f"limits.{name}"), *_bounds(ranges, "max", name)]
        request = min([_REQUESTS[name], *room, *limit_room])
        request = max([request, *_bounds(ranges, "min", name)])
        resources["requests"][name] = _written(name, request)
        if f"limits.{name}" in demanded:
            spread = (request * ratio for ratio in _bounds(ranges, "maxLimitRequestRatio", name))
            limit = max(request, min([_LIMITS[name], *limit_room, *spread]))
            resources["limits"][name] = _written(name, limit)
    return resources


def _room(quotas: Sequence[Object], key: str) -> Iterator[Fraction]:
    """A full quota is left to refuse the pod: a limit of 0 would be none."""
    for quota in quotas:
        hard, used = (field_at(quota, ("status", part, key)) for part in ("hard", "used"))
        if hard and (room := parse_quantity(hard) - parse_quantity(used or 0)) > 0:
            yield room


def _bounds(ranges: Sequence[Object], bound: str, name: str) -> Iterator[Fraction]:
    rules: Iterator[Mapping[str, Object]] = (r for each in ranges for r in each["spec"]["limits"])
    return (parse_quantity(rule[bound][name]) for rule in rules if name in rule.get(bound, {}))


def _written(name: str, amount: Fraction) -> str:
    if name == "cpu":
        return f"{int(amount * 1000)}m"
    return str(int(amount)) if amount % MIB else f"{amount // MIB}Mi"


async def _listed(client: Client, selection: Selection) -> list[Object]:
    with suppress(ApiError):  # Without the right to read them, the usual amounts are tried.
        return await list_all(client, selection, dict)
    return []
