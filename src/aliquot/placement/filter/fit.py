"""Whether a pod fits one node. The extender, preemption, the agent and `why` all ask here."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Literal

from aliquot.model.assignment import Assignment
from aliquot.model.config import Config
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.request import Request
from aliquot.placement.filter.effort import Effort
from aliquot.placement.filter.reasons import Reason, first_conflict, first_obstacle
from aliquot.placement.filter.search import Affordable, CardCost, find_cards
from aliquot.placement.state.layout import Layout
from aliquot.placement.state.ledger import NodeInfo

_DEFAULTS = Config()


class Unschedulable:
    """The answer no. Most callers need no more, so the reason is worked out when it is read.

    Read it before the node changes.
    """

    def __init__(self, find_reason: Callable[[], Reason]) -> None:
        self._find_reason = find_reason

    def __bool__(self) -> Literal[False]:
        return False

    @cached_property
    def reason(self) -> Reason:
        return self._find_reason()


def fit(
    wanted: Request | Assignment,
    node: NodeInfo,
    config: Config = _DEFAULTS,
    is_affordable: Affordable | None = None,
    card_cost: CardCost | None = None,
    effort: Effort | None = None,
) -> Assignment | Unschedulable:
    """A Request is given cards. An Assignment has its cards, and needs only room on them.

    `node` does not count the pod yet. Without `card_cost`, `pack` picks cards as `binpack`.
    """
    if isinstance(wanted, Assignment):
        conflict = first_conflict(wanted, node)
        return Unschedulable(lambda: conflict) if conflict else wanted
    given = find_cards(wanted, node, config, is_affordable, card_cost, effort or Effort())
    return given or Unschedulable(partial(first_obstacle, wanted, node, config))


def overbooked_gpu(
    assignment: Assignment, others: Iterable[Assignment], inventory: Inventory
) -> Gpu | None:
    """Only bookings count. Memory that is in use unbooked may come free, so is waited for."""
    answer = fit(assignment, NodeInfo.holding(Layout(inventory).at_best, others))
    return answer.reason.gpu if isinstance(answer, Unschedulable) else None
