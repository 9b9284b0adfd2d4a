"""Whether a pod could be placed even if every other pod had gone and every card were well.

It searches nothing, since the webhook asks too. So it may miss a pod that can never fit, but it
never calls a pod hopeless that is not.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from aliquot.model.config import Config
from aliquot.model.inventory import Gpu
from aliquot.model.pools import inventory_of
from aliquot.model.quota import PodInfo, Quota
from aliquot.model.request import Request
from aliquot.placement.filter.profile import profile_of
from aliquot.placement.filter.reasons import Check, Reason, first_obstacle
from aliquot.placement.state.ledger import NodeInfo
from aliquot.placement.state.metering import amount_text, in_our_unit, is_metered, least_charge


class Infeasible(NamedTuple):
    """It names no node and no quota, since any pod can call the webhook."""

    cause: str
    detail: str

    @property
    def verdict(self) -> str:
        return f"waiting will not help, since {self.cause}"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.detail}"


class Bounds(NamedTuple):
    """What a cluster could give one namespace. Another thread may read it."""

    nodes: Collection[NodeInfo]  # Only their layouts are read, which never change in place.
    kinds: Collection[Gpu]
    quotas: Collection[Quota]
    config: Config

    def why_infeasible(self, pod: PodInfo) -> Infeasible | None:
        assert pod.request
        to_come = [NodeInfo("", inventory_of(pool)) for pool in self.config.pools]
        kinds = [*self.kinds, *(node.gpus[0] for node in to_come)]
        no_node = _no_node(pod.request, [*self.nodes, *to_come], self.config)
        return no_node or self._replace(kinds=kinds)._no_quota(pod)

    def _no_quota(self, pod: PodInfo) -> Infeasible | None:
        assert pod.request
        quotas = [quota for quota in self.quotas if quota.covers(pod.traits)]
        if not quotas or not (options := profile_of(pod.request).options(self.kinds)):
            return None
        for quota in quotas:
            for limit in (limit for limit in quota.limits if is_metered(limit.resource)):
                least = least_charge(limit.resource, quota, pod.request, options)
                if least > in_our_unit(limit.resource, limit.hard, self.config):
                    return Infeasible(
                        "it takes more than a quota of its namespace allows in all",
                        f"at least {amount_text(limit.resource, least)} of {limit.key}; "
                        "ask for less, or have the quota raised",
                    )
        return None


def _no_node(request: Request, nodes: Iterable[NodeInfo], config: Config) -> Infeasible | None:
    profile = profile_of(request)
    reasons: dict[object, Reason] = {}
    for layout in (node.layout for node in nodes):
        if layout.inventory and layout.inventory.withheld and not layout.gpus:
            return None  # Nobody knows which cards it has.
        key = layout.at_best.digest, profile.accepted(layout)
        if not layout.gpus or key in reasons:
            continue
        empty = NodeInfo.holding(layout.at_best, ())
        reason = reasons[key] = first_obstacle(request, empty, config)
        sizes = [gpu.usable_mib for gpu, _ in empty.layout.offered]
        outline = profile.outline(empty.layout)
        if reason.failed == Check.TOGETHER and (
            len(request.containers) == 1
            or (outline.may_fit(sizes) and outline.compute.may_fit([100] * len(sizes)))
        ):
            return None
    if not reasons:
        return None
    nearest = max(reasons.values(), key=lambda reason: (reason.nearness, reason.message))
    cause = "no node could take it even if it were empty"
    return Infeasible(cause, nearest.as_text(request))
