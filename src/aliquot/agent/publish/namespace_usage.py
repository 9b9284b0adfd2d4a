"""A node's usage as one namespace may see it. Of the others, it shows only the room they take."""

from aliquot.enforce.guard.history import Report

# Lists of what passes, so that a key that is added to the report does not.
_OF_THE_NODE = ("name", "simulated", "guard", "guardOnly", "cordoned")
_OF_A_CARD = (
    *("index", "mig", "uuid", "model", "usableMiB", "cardMiB", "healthy", "withheld", "blind"),
    *("cordoned", "bookedMiB", "bookedComputePercent"),
)
_HIDDEN = {"peakMiB": None, "unmanagedMiB": None, "unattributedMiB": None}


def seen_by(namespace: str, node: Report) -> Report:
    def own(entries: list[Report]) -> list[Report]:
        return [entry for entry in entries if entry["namespace"] == namespace]

    cards = [_card(card, tenants) for card in node["gpus"] if (tenants := own(card["tenants"]))]
    shown = {key: node[key] for key in _OF_THE_NODE}
    return shown | {"problem": "", "gpus": cards, "endings": own(node["endings"])}


def _card(card: Report, tenants: list[Report]) -> Report:
    """The card's own total, less the namespace's, would be a neighbour's use."""

    def total(key: str) -> int | None:
        figures = [tenant[key] for tenant in tenants]
        return None if None in figures else sum(figures)

    used = {key: total(key) for key in ("usedMiB", "usedComputePercent")}
    return {key: card[key] for key in _OF_A_CARD} | _HIDDEN | used | {"tenants": tenants}
