"""The driver and the cards. Before an agent runs, GPU Feature Discovery's labels tell a little."""

from collections.abc import Iterator

from aliquot.model.claims import release_of
from aliquot.model.conditions import Reason
from aliquot.model.cordon import cordon_text, cordoned_cards
from aliquot.model.findings import Status
from aliquot.model.names import MIG_LABEL
from aliquot.tools.cordon.cordon import unknown_uuids
from aliquot.tools.doctor.facts import NodeFacts
from aliquot.tools.doctor.plugins import OFFERED_BY_OTHERS
from aliquot.tools.doctor.verdicts import Verdict, command

MOST_SHOWN = 8
OLDEST_TESTED_DRIVER = 535
FIRST_DRIVER_WITH_LIMITS = 615
VERSION_LABEL = "nvidia.com/cuda.driver-version.full"
VGPU_LABEL = "nvidia.com/vgpu.present"

DRIVER_REASONS = (Reason.NO_DRIVER, Reason.DRIVER_FAILS)
_JUDGED_ELSEWHERE = (
    *OFFERED_BY_OTHERS,
    Reason.HELD_BY_PLUGINS_POD,
    Reason.BASE_SPEC_INCOMPLETE,
    Reason.CORDONED,
)
_MEND_DRIVER = (
    "see that nvidia-smi works on the node. The agent finds the host's, the GPU Operator's and "
    "GKE's driver by itself, so set agent.driverRoot only for a driver root elsewhere"
)
_MEND_CARD = (
    "after a loss or an Xid, drain the node and reset the card or reboot, and it returns by "
    "itself; any other reason names its own fix"
)
_LIVE_WITH_VGPU = (
    "pass the whole card through to the VM to have all of it; otherwise see that `nvidia-smi -q` "
    "shows a licence, and have unified memory enabled on the host if programs need it"
)


def driver(node: NodeFacts) -> Iterator[Verdict]:
    version = node.inventory.driver_version if node.inventory else node.labels.get(VERSION_LABEL)
    branch = release_of(version or "")[:1]
    if node.reason in DRIVER_REASONS:
        yield Verdict("fail", node.complaint, _MEND_DRIVER)
    elif not branch and node.usage:
        yield Verdict("pass", "the driver answers the agent")
    elif not branch:
        fix = "run this again once an agent serves the node; --smoke also works before that"
        yield Verdict("not-tested", f"neither an agent nor {VERSION_LABEL} names a driver", fix)
    elif branch < (OLDEST_TESTED_DRIVER,):
        seen = f"driver {version} is older than any that the limiter was written against"
        yield Verdict("warn", seen, f"upgrade the driver to R{OLDEST_TESTED_DRIVER} or later")
    elif branch < (FIRST_DRIVER_WITH_LIMITS,):
        limits = f"its own memory limits come with R{FIRST_DRIVER_WITH_LIMITS}"
        yield Verdict("pass", f"driver {version}; {limits}")
    else:
        yield Verdict("pass", f"driver {version}")


def vgpu_guest(node: NodeFacts) -> Iterator[Verdict]:
    if node.inventory and node.inventory.vgpu_guest:
        seen = f"a vGPU guest, which lacks {'; '.join(_lacks(node))}"
        yield Verdict("warn", seen, _LIVE_WITH_VGPU)
    elif node.inventory:
        yield Verdict("pass", "no vGPU guest")
    elif node.labels.get(VGPU_LABEL) == "true":
        seen = "a vGPU guest, which may lack Xid events, figures for each process, and MIG"
        yield Verdict("warn", seen, _LIVE_WITH_VGPU)
    elif VGPU_LABEL in node.labels:
        yield Verdict("pass", "no vGPU guest")


def _lacks(node: NodeFacts) -> Iterator[str]:
    """As the agent has found it: this differs between vGPU releases and profiles."""
    assert node.inventory
    cards = node.usage["gpus"] if node.usage else ()
    if Reason.NO_XID_EVENTS in node.inventory.reasons_of_notes.values():
        yield "Xid events, so only the loss of a card is noticed"
    if any(card["usedComputePercent"] is None for card in cards):
        yield "utilization by process, so `top` shows no compute"
    if any(gpu.blind for gpu in node.gpus):
        yield "memory by process, so the guard is blind"
    if not node.inventory.mig_capable:
        yield "MIG"
    yield "any say over the card's other guests"


def cards(node: NodeFacts) -> Iterator[Verdict]:
    if not node.inventory:
        return
    problems = [*_card_problems(node), *_cordons(node)]
    yield from problems or [Verdict("pass", f"{len(node.gpus)} found, and none is in trouble")]


def _cordons(node: NodeFacts) -> Iterator[Verdict]:
    def uncordon(*names: object) -> str:
        return command("aliquot", "uncordon", node.name, "--gpu", ",".join(map(str, names)))

    if node.is_cordoned:
        fix = f"when the work on it is done{command('kubectl', 'uncordon', node.name)}"
        yield Verdict("warn", "the node is cordoned", fix)
    if indexes := cordoned_cards(node.gpus):
        yield Verdict("warn", cordon_text(indexes), f"when it is mended{uncordon(*indexes)}")
    if unknown := sorted(unknown_uuids(node))[:MOST_SHOWN]:
        seen = f"a cordon names {', '.join(unknown)}, which the node does not have"
        yield Verdict("warn", seen, f"if that is a typo or a replaced card{uncordon(*unknown)}")


def _card_problems(node: NodeFacts) -> Iterator[Verdict]:
    assert node.inventory
    if not node.gpus:
        yield Verdict("fail", "the driver lists no card", _MEND_DRIVER)
    for gpu in node.gpus:
        if gpu.reason in (Reason.NO_MIG_INSTANCES, Reason.MIG_NOT_HANDED_OVER):
            label = command("kubectl", "label", "node", node.name, f"{MIG_LABEL}=true")
            status: Status = "fail" if gpu.reason == Reason.NO_MIG_INSTANCES else "warn"
            fix = f"give it a fixed layout, take it out of MIG mode, or hand it over{label}"
            yield Verdict(status, f"GPU {gpu.label} is withheld: {gpu.withheld}", fix)
        elif gpu.withheld and gpu.reason not in _JUDGED_ELSEWHERE:
            yield Verdict("fail", f"GPU {gpu.label} is withheld: {gpu.withheld}", _MEND_CARD)
        elif gpu.unscrubbed:
            seen = f"GPU {gpu.label} serves only its last trust domain: {gpu.unscrubbed.problem}"
            yield Verdict("warn", seen, "let its pods end, and the agent tries the scrub again")
        elif gpu.blind:
            fix = "see that nvidia-smi on the node lists processes with their memory"
            yield Verdict("warn", f"the guard cannot see GPU {gpu.label}: {gpu.blind}", fix)
    for note, reason in node.inventory.reasons_of_notes.items():
        if not (reason == Reason.NO_XID_EVENTS and node.inventory.vgpu_guest):
            yield Verdict("warn", note, "see the agent's log")
