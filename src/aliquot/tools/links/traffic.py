"""Judges measured figures against their links, and names the likely cause of a poor one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from aliquot.model.findings import Status
from aliquot.tools.links import rates
from aliquot.tools.links.cards import GENERATION_FIX, WIDTH_FIX, is_narrow, is_slow
from aliquot.tools.links.layout import (
    HIDDEN_NUMA_FIX,
    NVLINK_FIX,
    REMOTE_NUMA_FIX,
    is_numa_hidden,
)
from aliquot.tools.links.rates import Link
from aliquot.tools.links.survey import Gpu, Reading, Role, Survey
from aliquot.tools.links.verdicts import Verdict, named, span

# A direct copy of a few bytes takes 1 to 3 µs, and one through host memory 10 to 20.
SLOWEST_DIRECT_MICROSECONDS = 10

_ACCESS_FIX = (
    "Peers need one architecture, and a model and chipset that allow it. In a guest, check "
    "ACS and ATS on the host, and the hypervisor's peer-to-peer cliques."
)
_UNKNOWN_FIX = "Add the output of `nvidia-smi -q -x`, which says what the link is."
_LAG_FIX = "Compare its slot and its NUMA node with those of the faster GPUs."
_BANDWIDTHS: tuple[Role, ...] = "host-to-device", "device-to-host", "peer"


class _Cause(NamedTuple):
    text: str = ""
    fix: str = ""


class _Finding(NamedTuple):
    status: Status
    link: Link | None
    cause: _Cause = _Cause()


_NO_ACCESS = _Cause("no peer access, so copies pass through host memory", _ACCESS_FIX)
_NVLINKS_DOWN = _Cause("NVLinks that are down or slow", NVLINK_FIX)
_NO_NVLINK = _Cause(
    "NVLinks that are down or slow, or none between these two",
    f"Add the output of `nvidia-smi topo -m`, which says which pairs have NVLinks. {NVLINK_FIX}",
)


class _Best:
    """The best figures among alike cards, and among alike pairs on the same kind of path."""

    def __init__(self, survey: Survey) -> None:
        # A key begins with a matrix, or with None for all of them.
        self._best: dict[tuple[str | None, ...], float] = defaultdict(float)
        for reading in chain(*map(survey.readings, _BANDWIDTHS)):
            for key in ((None, *_likeness(reading)), (reading.matrix, *_likeness(reading))):
                self._best[key] = max(self._best[key], reading.value)

    def pcie_of(self, gpu: Gpu) -> Link:
        return rates.pcie_of(gpu, self._best[None, gpu.model])

    def of_link(self, reading: Reading) -> float:
        return self._best[None, *_likeness(reading)]

    def compared(self, reading: Reading, finding: _Finding) -> _Finding:
        """A figure that its own link would excuse must still keep up with its peers."""
        best = self._best[reading.matrix, *_likeness(reading)]
        lags = 100 * reading.value < rates.PASS_PERCENT * best
        if lags and finding.status in ("pass", "not-tested"):
            text = f"a slower slot or remote memory, since alike GPUs reach {best:.2f} GB/s"
            return _Finding("warn", finding.link, _Cause(text, _LAG_FIX))
        return finding


def _likeness(reading: Reading) -> tuple[str, ...]:
    gpu, peer = reading.gpu, reading.peer
    return (gpu.model,) if gpu is peer else (gpu.model, peer.model, gpu.paths.get(peer.name, ""))


def host_bandwidth(survey: Survey, role: Role) -> Iterator[Verdict]:
    readings, best = list(survey.readings(role)), _Best(survey)
    yield from _summed_up((r, best.compared(r, _judge_host(r, survey, best))) for r in readings)
    measured = {reading.gpu.index for reading in readings}
    for gpu in survey.gpus:
        if measured and gpu.index not in measured:
            yield Verdict("not-tested", gpu.name, "it was not measured.")


def _judge_host(reading: Reading, survey: Survey, best: _Best) -> _Finding:
    gpu = reading.gpu
    link = best.pcie_of(gpu)
    is_disproved = (best.of_link(reading) if link.is_assumed else reading.value) > link.rate
    if rates.has_c2c(gpu) or is_disproved:
        return _Finding("not-tested", None)
    status = link.status(reading.value)
    if status == "pass":
        return _passed_unless_narrow(link, gpu)
    cause = _slow_link(gpu) or _memory_far_away(gpu, survey) or _poor_link(link, reading)
    return _Finding(status, link, cause)


def peer_bandwidth(survey: Survey) -> Iterator[Verdict]:
    denied, best = _without_access(survey), _Best(survey)
    return _summed_up(
        (each, best.compared(each, _judge_peers(each, _pair(each) in denied, survey, best)))
        for each in survey.readings("peer")
    )


def _judge_peers(reading: Reading, is_denied: bool, survey: Survey, best: _Best) -> _Finding:
    gpu, peer = reading.gpu, reading.peer
    by_pcie = min(map(best.pcie_of, (gpu, peer)), key=lambda link: link.rate)
    link = rates.link_between(gpu, peer, by_pcie, best.of_link(reading), len(survey.gpus))
    status = link.status(reading.value)
    if is_denied:
        return _Finding("warn", link, _NO_ACCESS)
    if reading.value > link.rate:
        return _Finding("not-tested", None)
    if link.is_nvlink:
        cause = _NO_NVLINK if link.is_assumed else _NVLINKS_DOWN
        return _Finding(status, link, _Cause() if status == "pass" else cause)
    if status == "pass":
        return _passed_unless_narrow(link, gpu, peer)
    remote = _Cause("a remote NUMA node", "Give a job GPUs of one NUMA node.")
    is_remote = gpu.paths.get(peer.name) == "SYS"
    cause = _slow_link(gpu, peer) or (remote if is_remote else _poor_link(link, reading))
    return _Finding(status, link, cause)


def _passed_unless_narrow(link: Link, *ends: Gpu) -> _Finding:
    if any(gpu.pcie and is_narrow(gpu.pcie) for gpu in ends):
        return _Finding("warn", link, _Cause("a narrow link, which is kept full", WIDTH_FIX))
    return _Finding("pass", link)


def _slow_link(*ends: Gpu) -> _Cause | None:
    for gpu in ends:
        if gpu.pcie and is_slow(gpu.pcie):
            return _Cause(f"a slow link, at Gen{gpu.pcie.generation}", GENERATION_FIX)
    return None


def _memory_far_away(gpu: Gpu, survey: Survey) -> _Cause | None:
    if is_numa_hidden(gpu, survey):
        return _Cause("NUMA is hidden from the guest, so memory may be remote", HIDDEN_NUMA_FIX)
    if gpu.far_from_process:
        return _Cause("memory on a remote NUMA node", REMOTE_NUMA_FIX)
    if len({other.numa for other in survey.gpus}) > 1:
        return _Cause("memory on a remote NUMA node, or a shared link", REMOTE_NUMA_FIX)
    return None


def _poor_link(link: Link, reading: Reading) -> _Cause:
    text = f"a narrow or slow link, about {rates.resembled(reading.value)}"
    if link.is_assumed:
        return _Cause(text, _UNKNOWN_FIX)
    if reading.gpu.numa is None:
        text += ", or a remote NUMA node"
    return _Cause(text, f"{GENERATION_FIX} A guest cannot see the bridges above its GPU.")


def _summed_up(findings: Iterable[tuple[Reading, _Finding]]) -> Iterator[Verdict]:
    alike: dict[tuple[str, _Finding], list[Reading]] = {}
    for reading, finding in findings:
        alike.setdefault((reading.matrix, finding), []).append(reading)
    for (matrix, (status, link, cause)), readings in alike.items():
        values = [reading.value for reading in readings]
        text = f"{span(values)} GB/s ({matrix}), {_against(link, readings[0], values)}."
        text += f" Likely cause: {cause.text}." if cause.text else ""
        yield Verdict(status, named(list(map(_pair, readings))), text, cause.fix)


def _against(link: Link | None, reading: Reading, values: list[float]) -> str:
    if link is None and reading.gpu is reading.peer and rates.has_c2c(reading.gpu):
        return "over NVLink-C2C, where the CPU's memory sets the rate; compare with --baseline"
    if link is None:
        return "on a link that the figures outrun; add this machine's `topo -m` and `-q -x`"
    shares = dict.fromkeys(f"{link.percent(value)}%" for value in (min(values), max(values)))
    assumed = "an assumed " if link.is_assumed else ""
    return f"{' to '.join(shares)} of {link.rate:.2f} for {assumed}{link.name}"


def peer_access(survey: Survey) -> Iterator[Verdict]:
    readings = list(survey.readings("peer-access"))
    for gpu in survey.gpus:
        own = [reading for reading in readings if reading.gpu is gpu]
        denied = {reading.peer.name: None for reading in own if not reading.value}
        allowed = [reading.peer.name for reading in own if reading.peer.name not in denied]
        if denied:
            text = f"no peer access to {named(list(denied)) if allowed else 'any other GPU'}"
            text += ", but to the others." if allowed else "."
            yield Verdict("warn", gpu.name, text, _ACCESS_FIX)
        elif allowed:
            yield Verdict("pass", gpu.name, "peer access to every other GPU.")


def peer_latency(survey: Survey) -> Iterator[Verdict]:
    denied = _without_access(survey)
    units = {matrix.name: matrix.unit for matrix in survey.matrices}
    alike: dict[tuple[str, _Cause], dict[str, float]] = {}
    for reading in survey.readings("peer-latency"):
        microseconds = reading.value / (1000 if units[reading.matrix] == "ns" else 1)
        cause = _NO_ACCESS if _pair(reading) in denied else _Cause()
        if microseconds > SLOWEST_DIRECT_MICROSECONDS and not cause.text:
            cause = _Cause("peer access is granted, but copies take a detour", _ACCESS_FIX)
        alike.setdefault((reading.matrix, cause), {})[_pair(reading)] = microseconds
    for (matrix, cause), pairs in alike.items():
        text = f"{span(pairs.values())} us ({matrix})."
        text += f" Likely cause: {cause.text}." if cause.text else ""
        yield Verdict("warn" if cause.text else "pass", named(list(pairs)), text, cause.fix)


def _without_access(survey: Survey) -> set[str]:
    return {_pair(reading) for reading in survey.readings("peer-access") if not reading.value}


def _pair(reading: Reading) -> str:
    return "/".join(dict.fromkeys((reading.gpu.name, reading.peer.name)))
