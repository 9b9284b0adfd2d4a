"""How much searching one decision may do. A step gives one container its cards."""

from collections.abc import Callable, Hashable

from aliquot.placement.filter.profile import Wanted

# Fitting several containers is bin packing. All of a decision's nodes share these allowances.
MOST_BACKTRACKING_STEPS = 2000
MOST_DEAD_ENDS = 8  # first tries that place some of the containers and come to nothing
STEPS_FOR_EACH_NODE = 4  # on top of those, so that a small pod is tried on every node
# Once there is a place, the search for a better one ends after these.
MOST_COMPARING_STEPS = 2000
COMPARING_STEPS_FOR_EACH_NODE = 8


class OutOfTime(Exception):
    """Raised by a `Checkpoint`. What was worked out so far stays valid, and nothing is booked."""


Checkpoint = Callable[[], None]


def no_deadline() -> None:
    pass


class Effort:
    """Of one decision, and so for one Request."""

    def __init__(self, checkpoint: Checkpoint = no_deadline) -> None:
        self.checkpoint = checkpoint
        self.abandoned = 0  # searches that ended with no answer
        self.undecided: set[Hashable] = set()  # the signatures of their nodes
        # The last container that a node could not take even alone. The next is asked for it first.
        self.culprit: Wanted | None = None
        self.backtracking_left = MOST_BACKTRACKING_STEPS
        self._nodes = 0
        self._taken = 0
        self._wasted = 0

    def is_fresh(self, containers: int) -> bool:
        """Whether the next search gets about as many steps as any ever does."""
        return self._may_waste(containers) and 2 * self.backtracking_left >= MOST_BACKTRACKING_STEPS

    @property
    def has_compared_enough(self) -> bool:
        return self._taken > MOST_COMPARING_STEPS + COMPARING_STEPS_FOR_EACH_NODE * self._nodes

    def may_search(self, containers: int) -> bool:
        """Asked once for each node."""
        self._nodes += 1
        self.backtracking_left += STEPS_FOR_EACH_NODE
        return self._may_waste(containers)

    def _may_waste(self, containers: int) -> bool:
        return self._wasted < MOST_DEAD_ENDS * containers + STEPS_FOR_EACH_NODE * self._nodes

    def note_search(self, first_try: int, backtracking: int, has_fitted: bool) -> None:
        self._taken += first_try + backtracking
        self._wasted += 0 if has_fitted else first_try
        self.backtracking_left = max(0, self.backtracking_left - backtracking)
