"""Whether the agent looks for the kubelet in the right folder."""

from aliquot.kube.metadata import is_ready
from aliquot.model.conditions import Reason
from aliquot.model.podspec import field_at
from aliquot.tools.doctor.facts import NodeFacts
from aliquot.tools.doctor.verdicts import Verdict

# A constant of the device plugin API, which the kubelet's --root-dir does not move.
USUAL_FOLDER = "/var/lib/kubelet/device-plugins"
_LEAVE_IT = (
    "leave agent.kubeletDir at /var/lib/kubelet, with `helm upgrade`: the kubelet keeps "
    "device-plugins there whatever its --root-dir is"
)
_FIND_IT = (
    "find device-plugins/kubelet.sock on the node, and set agent.kubeletDir to the folder above "
    "device-plugins with `helm upgrade`"
)


def wrong_kubelet_folder(node: NodeFacts) -> Verdict | None:
    volumes = field_at(node.agent_pod, ("spec", "volumes")) or ()
    folder = next((v["hostPath"]["path"] for v in volumes if v["name"] == "plugins"), None)
    if not (folder and node.agent_pod):
        return None
    is_usual = folder == USUAL_FOLDER
    fix = _FIND_IT if is_usual else _LEAVE_IT
    if any(folder in failure for failure in node.mount_failures):
        return Verdict("fail", f"its agent cannot start, as the node has no folder {folder}", fix)
    is_unconnected = node.inventory and node.inventory.reason == Reason.AGENT_NOT_CONNECTED
    if is_unconnected and not is_ready(node.agent_pod):
        seen = f"no kubelet answers its agent in {folder}"
        return Verdict("fail", seen, f"if that lasts, {fix}")
    if node.is_guard_only and not is_usual:  # It registers nothing, so nothing else would show.
        seen = f"its guard knows the other plugin's pods only if {folder} is the kubelet's"
        return Verdict("warn", seen, f"unless that is a link to {USUAL_FOLDER}, {fix}")
    return None
