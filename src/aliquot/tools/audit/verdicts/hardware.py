"""What a card's mode separates, by NVIDIA's account in docs/reference/isolation.md."""

from aliquot.model.features import family_of
from aliquot.model.findings import Check, Part, check, untested
from aliquot.probes.audit.facts import Mode, Target

_ASPECTS = ("Addresses", "Capacity", "Faults", "Cache", "Bandwidth")
_OWN_TABLES = "separate, since each process has its own page tables"
_ALONE = "not shared while nobody else has the card"
_SEPARATES: dict[Mode, tuple[str, ...]] = {
    "whole": (_OWN_TABLES, *[_ALONE] * 4),
    "time-sliced": (
        _OWN_TABLES,
        "shared, except for a limit in software (see memory-limit)",
        "not isolated; a bad address stops its own process, but a hang or a reset reaches all",
        "shared",
        "shared, in turns",
    ),
    "MPS": (
        _OWN_TABLES,
        "shared, except for a limit on each client process",
        "a fatal one reaches every client",
        "shared",
        "shared",
    ),
    "MIG": (
        _OWN_TABLES,
        "partitioned between instances",
        "contained in the instance",
        "L2 is partitioned, though side channels are published",
        "memory's is partitioned; the PCIe link is shared",
    ),
}
_FIRST_WITH_OWN_TABLES_UNDER_MPS = (7, 0)
_FIRST_CONFIDENTIAL = (9, 0)
_STRONGER = "For tenants that distrust each other, use whole cards or MIG instances."


def hardware(target: Target) -> Check:
    capability = target.compute_capability
    family = (capability and family_of(capability).title()) or "of an unknown architecture"
    card = f"{target.model} is {family}, and its mode is {target.mode}."
    if target.mode not in _SEPARATES:
        unknown = untested("What it separates", "the hypervisor decides that, unseen by a guest")
        return check("hardware", Part(card), unknown)
    is_shared = target.mode in ("time-sliced", "MPS")
    heading = f"{card} By NVIDIA's documents, and not by measurement:"
    separates = dict(zip(_ASPECTS, _SEPARATES[target.mode], strict=True))
    parts = [Part(heading, "warn", _STRONGER) if is_shared else Part(heading, "pass")]
    if target.mode == "MPS" and capability and capability < _FIRST_WITH_OWN_TABLES_UNDER_MPS:
        del separates["Addresses"]
        parts.append(Part("Addresses: shared by all clients, before Volta.", "fail", _STRONGER))
    parts += (Part(f"{aspect}: {text}.") for aspect, text in separates.items())
    return check("hardware", *parts, _confidential(target))


def _confidential(target: Target) -> Part:
    name, capability = "Confidential computing", target.compute_capability
    if target.confidential == "devtools":
        text = f"{name}: in devtools mode, which lets profilers and debuggers in."
        return Part(text, "fail", "Set the card's confidential computing mode to on.")
    if target.confidential == "on":
        return Part(f"{name}: on. It guards a virtual machine from its host, not pod from pod.")
    if capability and capability < _FIRST_CONFIDENTIAL:
        return Part(f"{name}: not before Hopper.")
    if target.confidential == "off":
        return Part(f"{name}: off, so the host's administrator can read the card.")
    return Part(untested(name, "NVML does not say").text)
