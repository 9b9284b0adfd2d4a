"""Holds namespaces to their ResourceQuotas. Kubernetes cannot: it sees a pod before its cards."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config
from aliquot.model.quota import Limit, PodInfo, Quota
from aliquot.placement.state.metering import amount_text, charge, in_our_unit, is_metered


class Standing(NamedTuple):
    """One limit of one quota. Memory is in MiB."""

    quota: Quota
    limit: Limit
    used: Fraction
    hard: Fraction
    ours: Fraction  # the part of `used` that Kubernetes does not count

    @property
    def is_shared(self) -> bool:
        return bool(self.ours) and self.limit.key.startswith("requests.")

    def amount(self, value: Fraction) -> str:
        return amount_text(self.limit.resource, value)


class _Namespace:
    def __init__(self) -> None:
        self.pods: dict[str, tuple[PodInfo, Assignment]] = {}
        self.quotas: dict[str, Quota] = {}
        self.used: dict[str, dict[str, Fraction]] = {}  # by quota and resource
        # By quota and resource too: the pods that take an amount that is not known.
        self.uncounted: dict[str, dict[str, set[str]]] = {}

    def count(self, quota: Quota, pod: PodInfo, given: Assignment, sign: int) -> None:
        used = self.used[quota.name]
        for resource in used if quota.covers(pod.traits) else ():
            amount = charge(resource, quota, pod.request, given)
            if amount is None:
                pods = self.uncounted[quota.name][resource]
                (pods.add if sign > 0 else pods.remove)(pod.key)
            else:
                used[resource] += sign * amount


class Quotas:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._namespaces: dict[str, _Namespace] = {}
        self._namespace_of: dict[str, str] = {}

    def set(self, quota: Quota) -> None:
        """One without limits is as good as gone."""
        space = self._namespaces.setdefault(quota.namespace, _Namespace())
        old = space.quotas.pop(quota.name, None)
        holds = quota.limits or quota.problem
        if holds:
            space.quotas[quota.name] = quota
        if not old or _counting(old) != _counting(quota):
            space.used[quota.name] = {limit.resource: Fraction(0) for limit in quota.limits}
            space.uncounted[quota.name] = {limit.resource: set() for limit in quota.limits}
            for pod, given in space.pods.values():
                space.count(quota, pod, given, 1)
        if not holds:
            del space.used[quota.name], space.uncounted[quota.name]
            self._drop_if_empty(quota.namespace)

    def book(self, pod: PodInfo, given: Assignment) -> None:
        self.release(pod.key)
        space = self._namespaces.setdefault(pod.namespace, _Namespace())
        self._namespace_of[pod.key] = pod.namespace
        space.pods[pod.key] = pod, given
        for quota in space.quotas.values():
            space.count(quota, pod, given, 1)

    def bookings_in(self, namespace: str) -> list[tuple[PodInfo, Assignment]]:
        space = self._namespaces.get(namespace)
        return list(space.pods.values()) if space else []

    def release(self, key: str) -> None:
        if (namespace := self._namespace_of.pop(key, None)) is not None:
            space = self._namespaces[namespace]
            pod, given = space.pods.pop(key)
            for quota in space.quotas.values():
                space.count(quota, pod, given, -1)
            self._drop_if_empty(namespace)

    def of(self, namespace: str) -> list[Quota]:
        space = self._namespaces.get(namespace)
        return list(space.quotas.values()) if space else []

    def limits(self, namespace: str) -> bool:
        return namespace in self._namespaces and bool(self._namespaces[namespace].quotas)

    def standings(self, namespace: str | None = None) -> Iterator[Standing]:
        for name in sorted(self._namespaces) if namespace is None else [namespace]:
            space = self._namespaces.get(name)
            for quota in space.quotas.values() if space else ():
                assert space
                for limit in (limit for limit in quota.limits if is_metered(limit.resource)):
                    others, hard = (
                        in_our_unit(limit.resource, amount, self._config)
                        for amount in (limit.counted_by_kubernetes, limit.hard)
                    )
                    ours = space.used[quota.name][limit.resource]
                    yield Standing(quota, limit, ours + others, hard, ours)

    def affordable_to(self, pod: PodInfo) -> Callable[[Assignment], bool] | None:
        """None if no quota applies. The test holds until a booking next changes."""
        answers: dict[object, bool] = {}

        def is_affordable(given: Assignment) -> bool:
            cards: dict[str, int] = {}
            cost = tuple(
                (
                    cards.setdefault(s.uuid, len(cards)),
                    s.container,
                    s.memory_mib,
                    s.card_mib,
                    s.compute_percent,
                    s.whole,
                )
                for s in given.slices
            )
            if cost not in answers:
                answers[cost] = not self.why_over(pod, given)
            return answers[cost]

        return is_affordable if self.limits(pod.namespace) else None

    def why_over(self, pod: PodInfo, given: Assignment, is_resize: bool = False) -> str | None:
        """A resize is charged what it adds to the pod's booking."""
        space = self._namespaces.get(pod.namespace)
        if space is None:
            return None
        for quota in space.quotas.values():
            if quota.problem and quota.covers(pod.traits):
                return quota.problem
        for standing in self.standings(pod.namespace):
            quota, limit, used, hard, _ = standing
            more = quota.covers(pod.traits) and charge(limit.resource, quota, pod.request, given)
            if more and is_resize:
                more -= charge(limit.resource, quota, pod.request, space.pods[pod.key][1]) or 0
                more = max(more, Fraction(0))
            if more and (uncounted := space.uncounted[quota.name][limit.resource]):
                return (
                    f"quota {quota.name} of namespace {quota.namespace} cannot count the pod with "
                    f"UID {min(uncounted)}, whose annotations cannot be read; delete that pod, "
                    f"which `aliquot inspect --quota -n {quota.namespace}` names"
                )
            if more and used + more > hard:
                return (
                    f"quota {quota.name} of namespace {quota.namespace} allows "
                    f"{standing.amount(hard)} of {limit.key}; {standing.amount(used)} is in use, "
                    f"and this pod takes {standing.amount(more)}"
                    + " more" * is_resize
                    + ". Without a unit, that quota is bytes" * limit.lacks_unit
                )
        return None

    def _drop_if_empty(self, namespace: str) -> None:
        if not (self._namespaces[namespace].pods or self._namespaces[namespace].quotas):
            del self._namespaces[namespace]


def _counting(quota: Quota) -> object:
    """Its figures change with every pod of the namespace, which is no reason to count anew."""
    return quota.scopes, [limit.resource for limit in quota.limits]
