"""What a pod may do with the topology key for cards."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from aliquot.model.affinity import (
    ANTI_AFFINITY,
    MOST_ENTRIES,
    MOST_TERMS,
    TOPOLOGY_KEY,
    card_terms,
    listed_terms,
)
from aliquot.model.errors import RefusedError
from aliquot.model.podspec import field_at


def refuse_too_many_terms(pod: Any) -> None:
    terms = list(islice(card_terms(pod, ""), MOST_TERMS + 1))
    if len(terms) > MOST_TERMS or any(term.entries > MOST_ENTRIES for term in terms):
        raise RefusedError(
            ANTI_AFFINITY,
            f"a pod may have {MOST_TERMS} terms on {TOPOLOGY_KEY}, each with {MOST_ENTRIES} "
            "labels, values and namespaces in all; give the pods to avoid one label in common",
        )


def idle_topology_keys(pod: Any) -> Iterator[str]:
    spreads = field_at(pod, ("spec", "topologySpreadConstraints"))
    keys = {
        "podAffinity": [
            k for _, k in listed_terms(field_at(pod, (*ANTI_AFFINITY[:2], "podAffinity")))
        ],
        "topologySpreadConstraints": [
            field_at(each, ("topologyKey",)) for each in (spreads if type(spreads) is list else ())
        ],
    }
    for place, used in keys.items():
        if TOPOLOGY_KEY in used:
            yield (
                f"{place}: only podAntiAffinity knows the topologyKey {TOPOLOGY_KEY}; where this "
                "rule is required, no node will meet it"
            )
