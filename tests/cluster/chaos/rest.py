"""Whether a waiting pod would fit, worked out without the product's placement code."""

import itertools
import json
from collections import Counter

from aliquot.model.names import ASSIGNMENT_ANNOTATION
from tests.cluster.chaos.tenants import CARD_MIB


def assert_none_waits_needlessly(pods, tenants, cards_by_node, others=()):
    """`others` are pods that hold GPU memory too, and are not judged."""
    booked = sum(map(_booked_by, (*pods.values(), *others)), Counter())
    for name, pod in pods.items():
        status = pod["status"]
        if "nodeName" in pod["spec"]:
            assert status["phase"] in ("Running", "Succeeded"), f"{name} has not started: {status}"
            continue
        for node, cards in cards_by_node.items():
            assert not _fits(tenants[name], cards, booked), f"{name} fits on {node}: {status}"


def _booked_by(pod):
    """Of each card's MiB and percent: the more of what one init container and the others take."""
    first, later = Counter(), Counter()
    assignment = pod["metadata"].get("annotations", {}).get(ASSIGNMENT_ANNOTATION)
    if assignment and pod["status"]["phase"] not in ("Succeeded", "Failed"):
        for piece in json.loads(assignment)["slices"]:
            card, percent = piece["uuid"], piece.get("computePercent") or 0
            takes = Counter({(card, "MiB"): piece["memoryMiB"], (card, "percent"): percent})
            if piece.get("role") == "init":
                first |= takes
            else:
                later += takes
    return first | later


def _fits(tenant, cards, booked):
    """Tries every way."""
    wants = [tenant.wants["init"]] if "init" in tenant.wants else tenant.wants.values()
    for way in itertools.product(*(itertools.combinations(cards, want.gpus) for want in wants)):
        load = booked.copy()
        for want, chosen in zip(wants, way, strict=True):
            for card in chosen:
                load[card, "MiB"] += want.mib or CARD_MIB
                load[card, "percent"] += want.compute or 0
        if all(load[card, "MiB"] <= CARD_MIB and load[card, "percent"] <= 100 for card in cards):
            return True
    return False
