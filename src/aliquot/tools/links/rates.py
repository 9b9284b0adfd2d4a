"""What each kind of link should carry, in GB/s one way."""

import math
import re
from typing import NamedTuple

from aliquot.model.findings import Status
from aliquot.tools.links.survey import Gpu

PASS_PERCENT, WARN_PERCENT = 70, 50

# A lane's transfers each second, less its line code.
_LANE = {1: 0.25, 2: 0.5, 3: 8 / 8.125, 4: 16 / 8.125, 5: 32 / 8.125, 6: 7.5625}
_HEALTHY_SHARE = 0.8
_FAMILIAR = ((3, 1), (3, 2), (3, 4), (3, 8), (3, 16), (4, 16), (5, 16))
# For output that does not describe the link. The first match wins.
_GENERATION_OF_MODEL = (
    (r"\b(H100|H200|H800|H20|B100|B200|B300|RTX 50[789]0|RTX PRO [456]\d00)\b", 5),
    (r"\b(A100|A800|A30|A40|A10|A10G|L4|L20|L40|L40S)\b", 4),
    (r"\bRTX ([34]0[789]0|A[456]\d00|[456]\d00 (SFF )?Ada)\b", 4),
)
_OLDEST_ASSUMED = 3
_FOR_SERVERS = re.compile(r"^(NVIDIA |Tesla )?[ABHLTV]\d+[GS]?\b")
_NVLINKS_OF_MODEL = ((r"\bA100-SXM", 12), (r"\bH100 .*HBM3|\b(H200|H20|B200)$", 18))
_MOST_WITHOUT_SWITCHES = 4  # on such a board, each card divides its links among the other three
_WITH_C2C = re.compile(r"\b(GH200|GB10|GB200|GB300)\b")
_NVLINK, _FIFTH_NVLINK = 25.0, 50.0
_NVLINK_OF_MODEL = (
    (r"\bG?B[123]00\b", _FIFTH_NVLINK),
    (r"\b(A40|RTX 3090|RTX A[456]\d00)\b", 14.0625),
    (r"", _NVLINK),
)


class Link(NamedTuple):
    name: str
    rate: float
    is_assumed: bool = False
    is_nvlink: bool = False
    fails_below: int = WARN_PERCENT

    def percent(self, measured: float) -> int:
        """Rounded down, so that what is shown agrees with the status."""
        return math.floor(round(100 * measured / self.rate, 2))

    def status(self, measured: float) -> Status:
        if self.percent(measured) >= PASS_PERCENT:
            return "pass"
        return "warn" if self.percent(measured) >= self.fails_below else "fail"


def pcie(generation: int, width: int) -> Link:
    lane = _LANE[min(generation, max(_LANE))]
    return Link(f"Gen{generation} x{width}", lane * width)


def has_c2c(gpu: Gpu) -> bool:
    return gpu.c2c or bool(_WITH_C2C.search(gpu.model))


def pcie_of(gpu: Gpu, best: float) -> Link:
    """At the width that it has, since a reduced width is a finding of its own.

    An assumed link is raised until it carries `best`, the best figure among alike cards.
    """
    if gpu.pcie and gpu.pcie.max_generation and (width := gpu.pcie.width or gpu.pcie.max_width):
        return pcie(gpu.pcie.max_generation, width)
    links = [pcie(each, 16) for each in _LANE if each >= (_generation_of(gpu) or _OLDEST_ASSUMED)]
    link = next((link for link in links if link.rate >= best), links[-1])
    # A server's slot may be one step slower or narrower than its card. A desktop's may be anything.
    fails_below = PASS_PERCENT // 2 if _FOR_SERVERS.search(gpu.model) else 0
    return link._replace(is_assumed=True, fails_below=fails_below)


def _generation_of(gpu: Gpu) -> int | None:
    return next((each for model, each in _GENERATION_OF_MODEL if re.search(model, gpu.model)), None)


def nvlinks_between(gpu: Gpu, peer: Gpu) -> int:
    path = gpu.paths.get(peer.name, "")
    return int(path.removeprefix("NV")) if path.startswith("NV") else 0


def link_between(gpu: Gpu, peer: Gpu, by_pcie: Link, best: float, cards: int) -> Link:
    """`best` is the best figure among alike pairs, and `cards` how many the machine has."""
    measured = max(gpu.nvlinks or (0,))
    rate = measured or next(each for model, each in _NVLINK_OF_MODEL if re.search(model, gpu.model))
    if count := nvlinks_between(gpu, peer):
        faster = (each for each in (rate, _NVLINK, _FIFTH_NVLINK) if count * each >= best)
        return Link(f"NV{count}", count * (measured or next(faster, rate)), is_nvlink=True)
    usual = 0 if gpu.paths else _usual_nvlinks(gpu, rate, best, cards)
    if not usual and best <= by_pcie.rate:
        return by_pcie
    count = max(usual, math.ceil(best / rate))
    by_nvlink = Link(f"NV{count}", count * rate, is_assumed=True, is_nvlink=True, fails_below=0)
    raised = pcie_of(gpu, best) if by_pcie.is_assumed else by_pcie
    if gpu.paths:
        return raised
    may_be_newer = not (usual or _generation_of(gpu)) and best <= raised.rate < by_nvlink.rate
    return raised if may_be_newer else by_nvlink


def _usual_nvlinks(gpu: Gpu, rate: float, best: float, cards: int) -> int:
    """To one peer. A guest may have few cards of a board with switches, which its figures show."""
    count = next((each for model, each in _NVLINKS_OF_MODEL if re.search(model, gpu.model)), 0)
    direct = count // (_MOST_WITHOUT_SWITCHES - 1)
    return count if best > direct * rate or cards > _MOST_WITHOUT_SWITCHES else direct


def resembled(measured: float) -> str:
    """The familiar PCIe link that carries about this much when it is healthy."""
    rate = max(measured, 0.01) / _HEALTHY_SHARE
    links = (pcie(*shape) for shape in _FAMILIAR)
    return min(links, key=lambda link: abs(math.log(link.rate / rate))).name
