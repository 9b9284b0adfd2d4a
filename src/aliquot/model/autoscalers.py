"""What a node must say, so that an autoscaler neither drains its slices nor takes it for broken.

It is all said on the node. A key on pods would miss those that already run, and Kueue would hold
back every pod with a key that its queue does not list.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from aliquot.model.names import PREFIX

NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
KARPENTER_POOL = "karpenter.sh/nodepool"
KARPENTER_HANDS_OFF = "karpenter.sh/do-not-disrupt"
# Cluster Autoscaler counts a node with its cloud's GPU label as unready, until it has some of this
# or of nvidia.com/gpu. Other plugins' pods would take that one, and start with no device.
READY_RESOURCE = "microsoft.com/directx"
# Which of those three we have set. One that somebody else has set is theirs.
MARKS_ANNOTATION = PREFIX + "autoscaler-marks"
ANNOTATIONS = (NO_SCALE_DOWN, KARPENTER_HANDS_OFF, MARKS_ANNOTATION)

# How Cluster Autoscaler's providers name that label.
CLOUDS_GPU_LABEL = re.compile(r"(^|[/-])accelerator$|/(gpu|gpu-node|nvidia_name)$")


class ScaledNode(NamedTuple):
    key: str  # the name
    version: str
    annotations: Mapping[str, str]  # those of ANNOTATIONS
    is_karpenters: bool
    cards_to_show: int  # 0 if it counts as ready without them, or is not ready
    shown: tuple[str, str]  # READY_RESOURCE in its capacity, and in what is allocatable


class Changes(NamedTuple):
    """As in a merge patch, None removes a key."""

    annotations: dict[str, str | None]
    resources: dict[str, str | None]


def changes_for(node: ScaledNode, has_slices: bool) -> Changes:
    earlier = node.annotations.get(MARKS_ANNOTATION, "").split(",")
    holds = {NO_SCALE_DOWN: has_slices, KARPENTER_HANDS_OFF: has_slices and node.is_karpenters}
    wanted: dict[str, str | None] = {
        key: "true" if is_held else None
        for key, is_held in holds.items()
        if key not in node.annotations or (key in earlier and node.annotations[key] == "true")
    }
    ours = [key for key, value in wanted.items() if value]

    resources = {}
    if READY_RESOURCE in earlier or (node.cards_to_show and node.shown[0] in ("", "0")):
        amount = str(node.cards_to_show or "")
        ours += [READY_RESOURCE] if amount else []
        if node.shown != (amount, amount):
            resources = {READY_RESOURCE: amount or None}

    wanted[MARKS_ANNOTATION] = ",".join(ours) or None
    return Changes({k: v for k, v in wanted.items() if node.annotations.get(k) != v}, resources)
