"""Whether each node's agent runs, finds the kubelet, answers, and is of the installed release."""

from collections.abc import Iterator

from aliquot.kube.agents import UPGRADE_REQUIRED
from aliquot.kube.client import Object
from aliquot.kube.metadata import is_ready, name_of
from aliquot.model.conditions import Reason
from aliquot.model.podspec import field_at
from aliquot.tools.doctor.drivers import DRIVER_REASONS
from aliquot.tools.doctor.facts import AGENT_ANNOTATIONS, Facts, NodeFacts
from aliquot.tools.doctor.verdicts import Verdict, command

_JUDGED_ELSEWHERE = (*DRIVER_REASONS, Reason.RUNTIME_IGNORES_CDI, Reason.BASE_SPEC_INCOMPLETE)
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


def agents(facts: Facts) -> Iterator[Verdict]:
    images = {_image(pod, "control") for pod in facts.component("control")}
    for node in facts.nodes:
        if node.is_ours:
            yield _agent_of(node, facts, images)._replace(about=node.name)
        elif node.has_our_annotations:
            fix = f"start it again, or if it has gone for good, tidy up{forgetting(node.name)}"
            yield Verdict("warn", "its agent has stopped", fix, node.name)


def forgetting(node: str) -> str:
    return command("kubectl", "annotate", "node", node, *(f"{key}-" for key in AGENT_ANNOTATIONS))


def why_not_ready(pod: Object) -> str:
    status = pod.get("status", {})
    waiting = (each["state"].get("waiting", {}) for each in status.get("containerStatuses", ()))
    conditions = (each for each in status.get("conditions", ()) if each["status"] != "True")
    reasons = (each.get("message") or each.get("reason") for each in (*waiting, *conditions))
    return f"pod {name_of(pod)} is not ready ({next(filter(None, reasons), 'it is starting')})"


def _agent_of(node: NodeFacts, facts: Facts, images: set[str]) -> Verdict:
    pod, where = node.agent_pod, ("-n", facts.own_namespace)
    look = "see why" + command("kubectl", "describe", "daemonset", "aliquot-agent", *where)
    if pod:
        look = "see the agent's log" + command("kubectl", "logs", name_of(pod), *where)
    if not is_ready(node.raw):
        fix = "mend the node, or delete it if it is gone"
        return Verdict("fail", "the node is not ready, so what its agent last said is stale", fix)
    if verdict := _wrong_kubelet_folder(node):
        return verdict
    if pod and not is_ready(pod):
        causes = why_not_ready(pod), node.last_words, *node.mount_failures
        return Verdict("fail", ": ".join(filter(None, causes)), look)
    if node.complaint and node.reason not in _JUDGED_ELSEWHERE:
        return Verdict("fail", f"the node is withheld: {node.complaint}", look)
    if not (pod or node.usage or node.inventory):
        return Verdict("fail", "it is labelled, and has no agent", look)
    if node.inventory and not node.has_seats:
        return Verdict("fail", "its Inventory is stale: the kubelet hears from no agent", look)
    if pod and images and _image(pod, "agent") not in images:
        seen = f"its agent runs {_image(pod, 'agent')}, and control {min(images)}"
        rollout = command("kubectl", "rollout", "status", "daemonset/aliquot-agent", *where)
        return Verdict("warn", seen, f"let the upgrade finish{rollout}")
    return _reach_of(node)


def _reach_of(node: NodeFacts) -> Verdict:
    if node.silence and node.silence.status in (401, 403):
        fix = "ask for the right to get pods/proxy in aliquot's namespace"
        return Verdict("not-tested", f"its agent could not be asked: {node.silence}", fix)
    if node.silence and node.silence.status == UPGRADE_REQUIRED:
        fix = "run `helm upgrade`, or use the `aliquot` command of its release"
        return Verdict("not-tested", f"its agent could not be asked: {node.silence}", fix)
    if not node.usage:
        seen = f"its agent does not answer: {node.silence or 'it has announced no port'}"
        fix = "if the agent runs, let the API server reach its port, which `top` needs too"
        return Verdict("warn" if node.agent_pod else "fail", seen, fix)
    return Verdict("pass", f"its agent answers, with the guard set to {node.usage['guard']}")


def _image(pod: Object, container: str) -> str:
    return next((c["image"] for c in pod["spec"]["containers"] if c["name"] == container), "")


def _wrong_kubelet_folder(node: NodeFacts) -> Verdict | None:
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
