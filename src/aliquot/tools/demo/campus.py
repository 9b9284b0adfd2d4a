"""The nodes, quotas and workloads that `demo --web` plays. All of them are made up."""

from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86400
USER_LABEL = "hub.jupyter.org/username"

A100, A30, L4 = "NVIDIA A100-SXM4-80GB", "NVIDIA A30", "NVIDIA L4"
CARD_MIB = {A100: 81152, A30: 24258, L4: 22700}
NODES = {
    "a100-1": (A100, 4),
    "a100-2": (A100, 4),
    "a30-1": (A30, 4),
    "a30-2": (A30, 4),
    "l4-1": (L4, 4),
    "l4-2": (L4, 4),
}
CORDONED_CARD, FAULTY_CARD = ("a30-2", 1), ("l4-2", 3)
QUOTA_GIB = {"class": 96, "interns": 24, "research": 560, "vision": 320}


class Workload(NamedTuple):
    """Each of its replicas runs for `lasts`, pauses for `rests`, and comes back as a new pod."""

    namespace: str
    name: str  # as kubectl names it, or a bare pod's name
    replicas: int
    model: str
    gib: int  # 0 is a whole card
    compute: int | None = None
    fills: float = 0.8  # this part of its slice, at most
    busy: int = 20  # percent of the card, at most
    lasts: float = 1000 * DAY
    rests: float = 0
    began: float = 1000 * DAY  # ago
    priority: int = 0
    happens: str = ""  # to it now and then: a kind of incident


WORKLOADS = (
    Workload("research", "job/pretrain", 2, A100, 0, None, 0.93, 97, 5 * DAY, 8 * HOUR),
    Workload("research", "job/finetune", 6, A100, 36, None, 0.85, 45, 9 * HOUR, 3 * HOUR),
    Workload("research", "old-notebook", 1, A100, 24, None, 0.3, 0, began=4 * DAY),
    Workload("vision", "job/segment", 4, A100, 28, None, 0.8, 32, 14 * HOUR, 4 * HOUR),
    Workload("vision", "deployment/annotator", 1, A100, 40, None, 0.2, 12, began=12 * DAY),
    Workload("vision", "job/sweep", 4, A30, 10, None, 0.9, 40, 120, 20, priority=-1000,
             happens="preempted"),
    Workload("shop", "deployment/recommender", 5, L4, 8, 40, 0.8, 38, priority=1000),
    Workload("shop", "deployment/search", 4, L4, 4, 20, 0.75, 18, priority=1000),
    Workload("speech", "deployment/transcriber", 5, L4, 10, 50, 0.85, 44),
    Workload("speech", "deployment/old-voice", 1, L4, 12, 30, 0.35, 0, began=20 * DAY),
    Workload("class", "jupyter", 14, A30, 4, None, 0.8, 12, 5 * HOUR, 2 * HOUR, happens="resized"),
    Workload("interns", "experiment", 1, A30, 8, None, 0.98, 35, began=2 * DAY, happens="refused"),
    Workload("interns", "job/crawl", 2, A30, 6, None, 0.9, 25, 6 * HOUR, HOUR, happens="killed"),
    Workload("interns", "big-model", 1, A100, 18, began=47 * MINUTE),
    Workload("research", "job/ablation", 3, A30, 0, None, 0.9, 90, began=12 * MINUTE),
    Workload("speech", "job/distill", 1, L4, 20, 60, 0.9, 55, began=3 * HOUR),
    Workload("speech", "job/align", 2, L4, 16, 80, 0.9, 75, began=25 * MINUTE),
)  # fmt: skip
