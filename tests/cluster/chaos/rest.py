"""Whether a waiting pod would fit, worked out without the product's placement code."""

import itertools
import json
from collections import Counter

from aliquot.model.names import ASSIGNMENT_ANNOTATION
from tests.cluster.chaos.tenants import CARD_MIB, GANG_SIZE, Tenant


def assert_none_waits_needlessly(pods, tenants, cards_by_node, others=(), kept=None):
    """`others` are pods that hold GPU memory too, and are not judged.

    `kept` has, by UID, the Assignments for which `control` says that it keeps room.
    """
    booked = sum(map(_booked_by, (*pods.values(), *others)), Counter())
    waiting = {}  # by pod or gang
    for name, pod in pods.items():
        status = pod["status"]
        if "nodeName" in pod["spec"]:
            assert status["phase"] in ("Running", "Succeeded"), f"{name} has not started: {status}"
        else:
            waiting.setdefault(tenants[name].gang or name, []).append(pod)
    heads = [key for key, own in waiting.items() if _uids(own) & (kept or {}).keys()]
    assert len(heads) <= 1, f"room is kept for all of {heads}"
    for_head = sum((_taken(given) for given in (kept or {}).values()), Counter())
    for key, own in waiting.items():
        members = [tenants[name] for name in pods if tenants.get(name, _NOBODY).gang == key]
        if members and len(members) < GANG_SIZE:
            continue
        if members:
            _assert_was_whole([pods[each.name] for each in members], own)
        is_behind = heads not in ([], [key]) and (
            _created(waiting[heads[0]]) <= _created(own) or _is_partly_bound(heads[0], waiting)
        )
        wanting = [tenants[_name(pod, pods)] for pod in own]
        nodes = _nodes_for(wanting, cards_by_node, booked + for_head if is_behind else booked)
        assert not nodes, f"{key} fits on {' and '.join(nodes)}: {own[0]['status']}"


_NOBODY = Tenant("", {})


def _name(pod, pods):
    return next(name for name in pods if pods[name] is pod)


def _uids(pods):
    return {pod["metadata"].get("uid") for pod in pods}


def _created(pods):
    return min(pod["metadata"]["creationTimestamp"] for pod in pods)


def _is_partly_bound(key, waiting):
    return key.startswith("gang") and len(waiting[key]) < GANG_SIZE


def _assert_was_whole(members, waiting):
    """Only a member that replaces a lost one may wait beside those that run."""
    conditions = (c for pod in members if pod not in waiting for c in pod["status"]["conditions"])
    bound_at = [c["lastTransitionTime"] for c in conditions if c["type"] == "PodScheduled"]
    assert not bound_at or _created(waiting) > min(bound_at), "only part of a gang has started"


def _booked_by(pod):
    assignment = pod["metadata"].get("annotations", {}).get(ASSIGNMENT_ANNOTATION)
    is_held = assignment and pod["status"]["phase"] not in ("Succeeded", "Failed")
    return _taken(json.loads(assignment)) if is_held else Counter()


def _taken(assignment):
    """Of each card's MiB and percent: the more of what one init container and the others take."""
    first, later = Counter(), Counter()
    for piece in assignment["slices"]:
        card, percent = piece["uuid"], piece.get("computePercent") or 0
        takes = Counter({(card, "MiB"): piece["memoryMiB"], (card, "percent"): percent})
        if piece.get("role") == "init":
            first |= takes
        else:
            later += takes
    return first | later


def _nodes_for(tenants, cards_by_node, booked):
    """One for each, if they fit together. Tries every way."""
    tenant, *others = tenants
    wants = [tenant.wants["init"]] if "init" in tenant.wants else tenant.wants.values()
    for node, cards in cards_by_node.items():
        for way in itertools.product(*(itertools.combinations(cards, w.gpus) for w in wants)):
            load = booked.copy()
            for want, chosen in zip(wants, way, strict=True):
                for card in chosen:
                    load[card, "MiB"] += want.mib or CARD_MIB
                    load[card, "percent"] += want.compute or 0
            used = {card for chosen in way for card in chosen}
            if all(load[c, "MiB"] <= CARD_MIB and load[c, "percent"] <= 100 for c in used):
                rest = _nodes_for(others, cards_by_node, load) if others else []
                if len(rest) == len(others):
                    return [node, *rest]
    return []
