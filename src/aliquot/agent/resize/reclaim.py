"""When a pod with `reclaim-after` is warned, and when it counts as idle."""

from aliquot.agent.publish.events import NodeEvents
from aliquot.model.pod import LivePod

LONGEST_NOTICE_SECONDS = 600.0
SHORTEST_NOTICE_SECONDS = 1.0
_PARTS_OF_ITS_TIME = 10


class IdlePod:
    def __init__(self, events: NodeEvents, was_idle: bool) -> None:
        """`was_idle` is the word of an earlier agent, which this one cannot vouch for."""
        self._events = events
        self._is_warned = was_idle
        self._warned_at: float | None = None
        self._running: object = None
        self._running_since = 0.0

    def is_idle(self, pod: LivePod, idle_seconds: float, after_seconds: int, now: float) -> bool:
        """`idle_seconds` is the least of its GPU containers'. To start one is work too."""
        if pod.running != self._running:
            self._running, self._running_since = pod.running, now
        idle_seconds = min(idle_seconds, now - self._running_since)
        notice = min(after_seconds / _PARTS_OF_ITS_TIME, LONGEST_NOTICE_SECONDS)
        if idle_seconds < after_seconds - notice:
            if self._is_warned and pod.is_staying:  # An evicted pod's containers stop too.
                self._events.about_end_of_idleness(pod)
            self._is_warned, self._warned_at = False, None
            return False
        if self._warned_at is None:
            self._is_warned, self._warned_at = True, now
            self._events.about_idleness(pod, after_seconds)
        has_had_notice = now - self._warned_at >= max(notice, SHORTEST_NOTICE_SECONDS)
        return has_had_notice and idle_seconds >= after_seconds
