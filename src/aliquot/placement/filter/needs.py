"""What a container would take of each kind of card."""

from aliquot.model.cards import conditions, needed_mib
from aliquot.model.inventory import Gpu
from aliquot.model.request import Ask, Choice
from aliquot.placement.score.table import steps

MOST_REMEMBERED = 4096


class Needs:
    def __init__(self, kinds: list[Gpu]) -> None:
        """The list may grow."""
        self._kinds = kinds
        self._known: dict[object, dict[int, int]] = {}

    def of(self, ask: Ask, choice: Choice) -> dict[int, int]:
        """In steps, by the number of each kind that will do. `choice` names no UUID."""
        key = ask, choice, len(self._kinds)
        if key not in self._known:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            tests, takes_all = list(conditions(ask, choice)), ask.takes_card == "always"
            self._known[key] = {
                number: steps(kind.usable_mib if takes_all and not kind.on_demand else mib, kind)
                for number, kind in enumerate(self._kinds)
                if (mib := needed_mib(ask, kind)) <= kind.usable_mib
                and all(test.holds(kind) for test in tests)
            }
        return self._known[key]
