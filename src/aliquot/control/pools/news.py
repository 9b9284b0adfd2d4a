"""Tells each waiting pod whether a node has been asked for. `why` reads it from there."""

from collections.abc import Callable, Mapping

from aliquot.kube.events import Event, Recorder, Subject
from aliquot.model.pod import LivePod
from aliquot.model.reasons import NO_NODE_REQUESTED, NODE_REQUESTED
from aliquot.placement.pools.estimate import Outcome

RENEW_SECONDS = 1800.0  # The API server drops an event after an hour.
MOST_EVENTS = 100  # in one round


class News:
    def __init__(self, recorder: Recorder, clock: Callable[[], float]) -> None:
        self._recorder = recorder
        self._clock = clock
        self._told: dict[str, tuple[Event, float]] = {}

    def tell(self, outcomes: Mapping[str, Outcome], pods: Mapping[str, LivePod]) -> None:
        now, sent = self._clock(), 0
        for uid, outcome in outcomes.items():
            if sent < MOST_EVENTS and (pod := pods.get(uid)) and any(outcome):
                event = _event(pod, outcome)
                if uid not in self._told or self._told[uid][0] != event or self._told[uid][1] < now:
                    self._recorder.record(event)
                    self._told[uid] = event, now + RENEW_SECONDS
                    sent += 1

    def forget(self, uid: str) -> None:
        self._told.pop(uid, None)


def _event(pod: LivePod, outcome: Outcome) -> Event:
    about = Subject("Pod", pod.namespace, pod.name, pod.key)
    if outcome.why_none:
        return Event(about, NO_NODE_REQUESTED, f"no node is asked for: {outcome.why_none}", "")
    return Event(about, NODE_REQUESTED, f"a node of pool {outcome.pool} has been asked for", "")
