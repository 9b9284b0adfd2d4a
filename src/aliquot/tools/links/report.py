"""Every check, over every machine."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from aliquot.model.findings import Check, Findings
from aliquot.tools.links import cards, layout, traffic
from aliquot.tools.links.baseline import Baseline, baseline_of, compare
from aliquot.tools.links.survey import Survey
from aliquot.tools.links.verdicts import Verdict, check_of, grouped

Judge = Callable[[Survey], Iterable[Verdict]]

_XML, _TOPO, _HOST = "`nvidia-smi -q -x`", "`nvidia-smi topo -m`", "nvbandwidth"
_PEERS = "nvbandwidth or p2pBandwidthLatencyTest, on two GPUs or more"
# Each check's judge, and the output that it needs.
_CHECKS: dict[str, tuple[Judge, str]] = {
    "cards": (cards.cards, _XML),
    "topology": (layout.topology, _TOPO),
    "numa": (layout.numa, _TOPO),
    "pcie-generation": (partial(cards.each_link, cards.pcie_generation), _XML),
    "pcie-width": (partial(cards.each_link, cards.pcie_width), _XML),
    "nvlink": (layout.nvlink, "`nvidia-smi nvlink -s`"),
    "host-to-device": (partial(traffic.host_bandwidth, role="host-to-device"), _HOST),
    "device-to-host": (partial(traffic.host_bandwidth, role="device-to-host"), _HOST),
    "peer-access": (traffic.peer_access, _PEERS),
    "peer-bandwidth": (traffic.peer_bandwidth, _PEERS),
    "peer-latency": (traffic.peer_latency, _PEERS),
}


class LinksReport(Findings, frozen=True, kw_only=True):
    node: str | None
    machines: tuple[Survey, ...]


def judge(machines: Sequence[Survey], is_live: bool) -> list[Check]:
    checks = []
    for name, (judge_one, needed) in _CHECKS.items():
        verdicts = [
            _placed(verdict, machine) if len(machines) > 1 else verdict
            for machine in machines
            for verdict in grouped(judge_one(machine))
        ]
        lack = "There was nothing to measure." if is_live else f"It needs the output of {needed}."
        checks.append(check_of(name, verdicts or [Verdict("not-tested", "", lack)]))
    return checks


def judge_against(before: Baseline, machines: Sequence[Survey], tolerance: float) -> Check:
    now = baseline_of(machines, before.simulated)
    return check_of("baseline", grouped(compare(before, now, tolerance)))


def _placed(verdict: Verdict, machine: Survey) -> Verdict:
    return verdict._replace(subject=f"{machine.sources[0].name} {verdict.subject}".rstrip())
