"""Whether Kubernetes and the container runtime can hand a container its slice."""

from collections.abc import Iterator

from aliquot.model.claims import release_of
from aliquot.model.conditions import Reason
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.verdicts import Verdict

TESTED_KUBERNETES = (1, 34)
OLDEST_KUBERNETES = (1, 30)  # for v1 of ValidatingAdmissionPolicy, and match conditions
FIRST_CONTAINERD_WITH_CDI = (1, 7)

_ENABLE_CDI = (
    'set enable_cdi = true under [plugins."io.containerd.grpc.v1.cri"] in containerd\'s config '
    "(containerd 2 and CRI-O have it on), and restart the runtime and then the agent"
)
_MEND_SPEC = (
    "the agent serves by itself once the driver's files are there: `nvidia-smi` on the node makes "
    "its device nodes; a spec given with agent.cdiSpec must come from `nvidia-ctk cdi generate "
    "--device-name-strategy uuid`, after that and with today's cards"
)


def kubernetes(facts: Facts) -> Iterator[Verdict]:
    yield _judge_release("The API server", facts.version)
    for node in facts.nodes:
        verdict = _judge_release("the kubelet", node.info("kubeletVersion"))
        if verdict.status == "fail":
            yield verdict._replace(about=node.name)


def _judge_release(part: str, version: str) -> Verdict:
    oldest, tested = (".".join(map(str, each)) for each in (OLDEST_KUBERNETES, TESTED_KUBERNETES))
    if () < release_of(version) < OLDEST_KUBERNETES:
        return Verdict("fail", f"{part} is {version}", f"upgrade Kubernetes to {oldest} or later")
    if release_of(version) != TESTED_KUBERNETES:
        seen = f"{part} is {version}, and only {tested} has been tested"
        return Verdict("warn", seen, "try one node first, with `aliquot doctor --smoke`")
    return Verdict("pass", f"{part} is {version}")


def runtime_cdi(node: NodeFacts) -> Iterator[Verdict]:
    runtime = node.info("containerRuntimeVersion") or "an unknown runtime"
    is_containerd = runtime.startswith("containerd:")
    is_proven = node.inventory and node.inventory.has_started_a_slice
    # Otherwise the smoke pod was served by another plugin, which may do without CDI.
    has_slices = any(not gpu.withheld for gpu in node.gpus) and not node.complaint
    if node.is_guard_only:
        yield Verdict("pass", "the guard alone needs no CDI")
    elif node.inventory and node.inventory.reason == Reason.RUNTIME_IGNORES_CDI:
        yield Verdict("fail", f"{runtime} started a container without its CDI device", _ENABLE_CDI)
    elif is_proven or (has_slices and node.passed_smoke_test):
        yield Verdict("pass", f"{runtime} has given a container its CDI device")
    elif is_containerd and () < release_of(runtime) < FIRST_CONTAINERD_WITH_CDI:
        yield Verdict("fail", f"{runtime} has no CDI", "upgrade containerd to 1.7 or later")
    elif runtime.startswith("cri-o:") or (is_containerd and release_of(runtime) >= (2, 0)):
        yield Verdict("pass", f"{runtime} has CDI, unless it has been turned off")
    elif is_containerd:
        seen = f"{runtime} has CDI off by default, and no container shows whether it is on"
        fix = f"once an agent serves the node, try it with --smoke; if that fails, {_ENABLE_CDI}"
        yield Verdict("not-tested", seen, fix)
    else:
        seen = f"{runtime} is not known to take CDI devices from the kubelet"
        yield Verdict("warn", seen, "use containerd or CRI-O, or try this one with --smoke")


def base_cdi_spec(node: NodeFacts) -> Iterator[Verdict]:
    gaps: dict[str, list[str]] = {}
    for gpu in node.gpus:
        if why := gpu.message_of(Reason.BASE_SPEC_INCOMPLETE):
            gaps.setdefault(why, []).append(gpu.label)
    if node.reason == Reason.NO_DRIVER:  # What an earlier agent has published is stale.
        yield Verdict("not-tested", "its agent makes the spec once it has found the driver")
    elif gaps:
        for why, labels in gaps.items():
            yield Verdict("fail", f"GPU {', '.join(labels)}: {why}", _MEND_SPEC)
    elif node.reason == Reason.BASE_SPEC_INCOMPLETE:
        yield Verdict("fail", node.complaint, _MEND_SPEC)
    elif node.is_guard_only:
        yield Verdict("pass", "the guard alone needs no spec")
    elif node.inventory:
        yield Verdict("pass", "the agent has a complete spec for its cards")
    elif node.is_ours:
        yield Verdict("not-tested", "its agent has not yet made the spec")
