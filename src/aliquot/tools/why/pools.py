"""Whether a node has been asked for, for a pod that waits."""

from aliquot.kube.client import Object
from aliquot.model.pod import LivePod
from aliquot.model.reasons import NO_NODE_REQUESTED, NODE_REQUESTED
from aliquot.tools.why.facts import Facts


def node_request(raw: Object, pod: LivePod, facts: Facts) -> list[str]:
    if not (facts.config.pools and pod.is_waiting):
        return []
    if raw["spec"].get("schedulingGates"):
        return ["no node is asked for while it is gated"]
    reasons = NODE_REQUESTED, NO_NODE_REQUESTED
    return [e.message for e in facts.events if e.uid == pod.key and e.reason in reasons][-1:]
