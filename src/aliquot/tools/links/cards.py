"""Judges the list of cards, and each one's link to the host."""

from collections import Counter
from collections.abc import Callable, Iterator

from aliquot.tools.links.rates import has_c2c
from aliquot.tools.links.survey import Gpu, Memory, Pcie, Survey
from aliquot.tools.links.verdicts import Verdict

WIDTH_FIX = (
    "Check the width against the platform: some slots and cloud machines have fewer lanes by "
    "design. Otherwise reseat the card and its riser, and look at the slot's bifurcation."
)
GENERATION_FIX = (
    "Compare LnkSta with LnkCap in `lspci -vv` on the host. Look at the slot's speed in the "
    "firmware, and at the riser."
)
_ON_C2C = "it reaches its CPU by NVLink-C2C, so PCIe says nothing about it."


def cards(survey: Survey) -> Iterator[Verdict]:
    count = len(survey.gpus)
    kinds = ", ".join(dict.fromkeys(source.kind for source in survey.sources))
    yield Verdict("pass", "", f"{count} GPU{'s' * (count != 1)}, from {kinds}.")
    for gpu in survey.gpus:
        if description := "; ".join(_description(gpu)):
            yield Verdict("pass", gpu.name, f"{description}.")
    yield from (Verdict("pass", "", note) for note in survey.notes)
    yield from (Verdict("warn", "", doubt) for doubt in survey.doubts)
    fix = "Look for an Xid in the kernel's log (`dmesg`), on the host too."
    yield from (Verdict("fail", "", failure, fix) for failure in survey.failures)


def _description(gpu: Gpu) -> Iterator[str]:
    if gpu.model:
        yield gpu.model
    if gpu.virtualization not in ("", "None"):
        yield gpu.virtualization
    if gpu.mig_instances_mib is not None:
        sizes = Counter(gpu.mig_instances_mib).items()
        instances = (f"{n} instance{'s' * (n != 1)} of {mib} MiB" for mib, n in sizes)
        yield f"MIG on, {', '.join(instances) or 'no instances'}"
    if gpu.memory:
        yield from _memory(gpu.memory)


def _memory(memory: Memory) -> Iterator[str]:
    yield f"{memory.total_mib} MiB, {memory.reserved_mib} reserved, {memory.usable_mib} usable"
    parts = []
    if memory.processes:
        types = ", ".join(dict.fromkeys(process.type for process in memory.processes))
        parts.append(f"{sum(each.used_mib for each in memory.processes)} by processes ({types})")
    if memory.unattributed_mib:
        parts.append(f"{memory.unattributed_mib} unattributed")
    if parts:
        yield f"{memory.used_mib} MiB used: {', '.join(parts)}"


def each_link(judge: Callable[[str, Pcie], Verdict], survey: Survey) -> Iterator[Verdict]:
    for gpu in survey.gpus:
        if has_c2c(gpu):
            yield Verdict("not-tested", gpu.name, _ON_C2C)
        elif gpu.pcie:
            yield judge(gpu.name, gpu.pcie)


def pcie_generation(name: str, link: Pcie) -> Verdict:
    if not (link.generation and link.max_generation):
        return Verdict("not-tested", name, "the driver does not give its generation.")
    seen = f"Gen{link.generation} of Gen{link.max_generation}"
    seen += f" at {link.power_state}" if link.power_state else ""
    if is_slow(link):
        return Verdict("warn", name, f"{seen}, and it is not idle: a slow link.", GENERATION_FIX)
    if (link.card_generation or 0) > link.max_generation:
        text = f"{seen}. The slot is a slow link for a card that can do Gen{link.card_generation}."
        return Verdict("warn", name, text, "Move the card to a faster slot, if there is one.")
    if link.generation < link.max_generation:
        return Verdict("pass", name, f"{seen}. An idle link slows down to save power: no fault.")
    return Verdict("pass", name, f"{seen}.")


def pcie_width(name: str, link: Pcie) -> Verdict:
    if not (link.width and link.max_width):
        return Verdict("not-tested", name, "the driver does not give its width.")
    seen = f"x{link.width} of x{link.max_width}"
    if is_narrow(link):
        return Verdict("warn", name, f"{seen}: a narrow link, with reduced width.", WIDTH_FIX)
    return Verdict("pass", name, f"{seen}.")


def is_slow(link: Pcie) -> bool:
    return not link.idle and 0 < (link.generation or 0) < (link.max_generation or 0)


def is_narrow(link: Pcie) -> bool:
    return 0 < (link.width or 0) < (link.max_width or 0)
