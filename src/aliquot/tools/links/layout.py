"""Judges how the cards are joined to each other and to the host's memory."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from aliquot.tools.links.rates import has_c2c, nvlinks_between
from aliquot.tools.links.survey import Gpu, Survey
from aliquot.tools.links.verdicts import Verdict, span

NVLINK_FIX = (
    "Check the bridge, or Fabric Manager on a machine with NVSwitches, and look for an Xid in "
    "`dmesg`. A guest needs every GPU of a group passed through, and the switches too."
)
HIDDEN_NUMA_FIX = (
    "Give the virtual machine NUMA nodes that mirror the host's, pin its CPUs and memory, and "
    "attach each GPU to its node (QEMU's pxb-pcie). On a host with one node, nothing is lost."
)
REMOTE_NUMA_FIX = (
    "Run on the GPU's own NUMA node: `numactl --cpunodebind=N --membind=N`, or the kubelet's "
    "Topology Manager. For a guest, pin its CPUs and memory there on the host."
)
_BUILT_FOR_NVLINK = re.compile(r"SXM|HBM3|\b(H200|H800|H20|H20-3e)$|\bG?B[123]00\b")


def topology(survey: Survey) -> Iterator[Verdict]:
    gpus = [gpu for gpu in survey.gpus if gpu.paths]
    if len(gpus) == 1:
        yield Verdict("not-tested", "", "One GPU has no path to another.")
    if len(gpus) < 2:
        return
    paths = Counter(one.paths.get(other.name, "unknown") for one, other in combinations(gpus, 2))
    counted = ", ".join(f"{n} pair{'s' * (n != 1)} {path}" for path, n in paths.most_common())
    summary = f"all {next(iter(paths))}" if len(paths) == 1 else counted
    yield Verdict("pass", "", f"{len(gpus)} GPUs, {summary}.")
    for one, other in combinations(gpus, 2):
        if (there := one.paths.get(other.name)) != (back := other.paths.get(one.name)):
            text = f"the path is {there} one way, and {back} the other."
            yield Verdict("warn", f"{one.name}/{other.name}", text)
    totals = [(gpu, sum(nvlinks_between(gpu, other) for other in gpus)) for gpu in gpus]
    for gpu, total in totals:
        if any(other.model == gpu.model and more > total for other, more in totals):
            text = f"{'fewer' if total else 'no'} NVLinks to its peers, where other GPUs have more."
            is_cut_off = not total and _needs_nvlink(gpu)
            yield Verdict("fail" if is_cut_off else "warn", gpu.name, text, NVLINK_FIX)


def _needs_nvlink(gpu: Gpu) -> bool:
    """MIG mode turns a card's NVLinks off."""
    return bool(_BUILT_FOR_NVLINK.search(gpu.model)) and gpu.mig_instances_mib is None


def numa(survey: Survey) -> Iterator[Verdict]:
    for gpu in survey.gpus:
        if gpu.numa is not None or gpu.cpus:
            yield _numa_of(gpu, survey)


def _numa_of(gpu: Gpu, survey: Survey) -> Verdict:
    cpus = f"CPUs {gpu.cpus or 'unknown'}"
    if is_numa_hidden(gpu, survey):
        seen = f"it is said to be on NUMA {gpu.numa}, like all else" if gpu.numa else "no NUMA node"
        text = f"{seen} ({cpus}): NUMA is hidden, as from a guest, so memory may be remote."
        return Verdict("warn", gpu.name, text, HIDDEN_NUMA_FIX)
    seen = f"NUMA node {gpu.numa}, {cpus}" if gpu.numa else cpus
    if gpu.far_from_process:
        text = f"{seen}. This process may use none of them, so it is on a remote NUMA node."
        return Verdict("warn", gpu.name, text, REMOTE_NUMA_FIX)
    return Verdict("pass", gpu.name, f"{seen}.")


def is_numa_hidden(gpu: Gpu, survey: Survey) -> bool:
    if not gpu.numa:
        return gpu.numa is not None
    if not gpu.numa.isdigit():
        return not has_c2c(gpu)  # on Grace, each part of the GPU's memory is a node too
    # A guest that was given no topology has one node, and all its cards on one bridge.
    paths = {gpu.paths.get(other.name) for other in survey.gpus if other is not gpu}
    has_one_node = {other.numa for other in survey.gpus} == {gpu.numa}
    return gpu.virtualization == "Pass-Through" and has_one_node and paths == {"PHB"}


def nvlink(survey: Survey) -> Iterator[Verdict]:
    for gpu in survey.gpus:
        if gpu.nvlinks is not None:
            alike = [other.nvlinks or () for other in survey.gpus if other.model == gpu.model]
            yield _nvlinks_of(gpu, gpu.nvlinks, max(alike, key=sum), has_peers=len(alike) > 1)


def _nvlinks_of(
    gpu: Gpu, links: tuple[float, ...], best: tuple[float, ...], has_peers: bool
) -> Verdict:
    """`best` has the links of the best card of that model."""
    active = [rate for rate in links if rate]
    if not active:
        seen = "all its NVLinks are inactive" if links else "it has no NVLink"
        if has_peers and _needs_nvlink(gpu) and (links or any(best)):
            text = f"{seen}, so it is cut off from its peers."
            return Verdict("fail", gpu.name, text, NVLINK_FIX)
        if any(best) or (links and _BUILT_FOR_NVLINK.search(gpu.model)):
            return Verdict("warn", gpu.name, f"{seen}.", NVLINK_FIX)
        return Verdict("not-tested", gpu.name, f"{seen}{', as without a bridge' * bool(links)}.")
    seen = f"{len(active)} of {max(len(links), len(best))} links are active, at {span(active)} GB/s"
    if inactive := [str(number) for number, rate in enumerate(links) if not rate]:
        return Verdict("warn", gpu.name, f"{seen}; inactive: {', '.join(inactive)}.", NVLINK_FIX)
    if len(links) < len(best) or min(links) < max(best):
        return Verdict("warn", gpu.name, f"{seen}: a narrow or slow link.", NVLINK_FIX)
    return Verdict("pass", gpu.name, f"{seen} each.")
