"""What a node must say, so that an autoscaler neither drains its slices nor takes it for broken.

It is all said on the node, since a pod from an earlier release has no totals to hold it there.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from aliquot.model.keys import NVIDIA_GPU
from aliquot.model.names import PREFIX
from aliquot.model.pod import LivePod

NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
KARPENTER_POOL = "karpenter.sh/nodepool"
KARPENTER_HANDS_OFF = "karpenter.sh/do-not-disrupt"
# Cluster Autoscaler counts a node with its cloud's GPU label as unready, until it has some of this
# or of nvidia.com/gpu. Other plugins' pods would take that one, and start with no device.
READY_RESOURCE = "microsoft.com/directx"
# A pool's node shows nvidia.com/gpu all the same: placeholders ask for it, and must fit there.
RESOURCES = (READY_RESOURCE, NVIDIA_GPU)
# Which of those we have set. One that somebody else has set is theirs.
MARKS_ANNOTATION = PREFIX + "autoscaler-marks"
ANNOTATIONS = (NO_SCALE_DOWN, KARPENTER_HANDS_OFF, MARKS_ANNOTATION)

# How Cluster Autoscaler's providers name that label.
CLOUDS_GPU_LABEL = re.compile(r"(^|[/-])accelerator$|/(gpu|gpu-node|nvidia_name)$")
_DAEMON_SETS_LABEL = "pod-template-generation"  # Only that controller sets it.


class ScaledNode(NamedTuple):
    key: str  # the name
    version: str
    annotations: Mapping[str, str]  # those of ANNOTATIONS
    is_karpenters: bool
    resource: str  # under which to show its cards. Empty if it needs none
    cards: int
    healthy_cards: int
    shown: Mapping[str, tuple[str, str]]  # RESOURCES in its capacity, and in what is allocatable
    taints_once_started: list[dict[str, str]] | None  # if it serves, and has the startup taint


class Changes(NamedTuple):
    """As in a merge patch, None removes a key."""

    annotations: dict[str, str | None]
    resources: dict[str, str | None]


def is_daemon(pod: LivePod) -> bool:
    return any(key == _DAEMON_SETS_LABEL for key, _ in pod.labels)


def marks_of(annotations: Mapping[str, str]) -> list[str]:
    return annotations.get(MARKS_ANNOTATION, "").split(",")


def changes_for(node: ScaledNode, has_slices: bool) -> Changes:
    earlier = marks_of(node.annotations)
    holds = {NO_SCALE_DOWN: has_slices, KARPENTER_HANDS_OFF: has_slices and node.is_karpenters}
    wanted: dict[str, str | None] = {
        key: "true" if is_held else None
        for key, is_held in holds.items()
        if key not in node.annotations or (key in earlier and node.annotations[key] == "true")
    }
    ours = [key for key, value in wanted.items() if value]

    # An empty node absorbs a placeholder for each card. Any other is only a pattern for new ones.
    absorbs = node.resource == NVIDIA_GPU and not has_slices
    cards = node.healthy_cards if absorbs else node.cards
    resources = {}
    for resource, shown in node.shown.items():
        amount = str(cards) if cards and resource == node.resource else ""
        if resource in earlier or (amount and shown[0] in ("", "0")):
            ours += [resource] if amount else []
            if shown != (amount, amount):
                resources[resource] = amount or None

    wanted[MARKS_ANNOTATION] = ",".join(ours) or None
    return Changes({k: v for k, v in wanted.items() if node.annotations.get(k) != v}, resources)
