"""What the last tenant leaves behind."""

from collections.abc import Iterator

from aliquot.model.findings import Check, Part, check, untested
from aliquot.model.quantity import MIB
from aliquot.probes.audit.facts import Handover, OnChip, Residue, Rotation

_STORES = {"registers": "Registers", "shared": "Shared memory", "local": "Local memory"}
_SEPARATE = "label their namespaces with different aliquot.dev/trust-domain values"
_SCRUB = (
    "Turn the driver's scrubbing on (see scrub-setting), or update the driver. Until then, keep "
    f"tenants that distrust each other apart: {_SEPARATE}, and aliquot scrubs a card between them."
)
_L2 = (
    "L2 cache: not-tested, because a kernel can read it only through addresses of its own. What "
    "it gives away is timing, which this audit does not measure."
)


def covered_percent(residue: Residue) -> float:
    """By the round that covered least."""
    sizes = [min(each.marked_bytes, each.searched_bytes) for each in residue.handovers]
    return round(100 * min(sizes, default=0) / (residue.shown_mib * MIB or 1), 1)


def in_memory(residue: Residue) -> Check:
    parts = [*map(_handover, residue.handovers)]
    if not parts:
        return check("residue", untested("Device memory", residue.problem))
    return check("residue", *parts, *_coverage(residue), _control(residue))


def _handover(handover: Handover) -> Part:
    if not (handover.marked_bytes and handover.searched_bytes):
        return untested(f"After a process {handover.ending}", "no memory could be marked and read")
    done = (
        f"A process filled {handover.marked_bytes // MIB} MiB with a marker and {handover.ending}. "
        f"The next searched {handover.searched_bytes // MIB} MiB, and found"
    )
    if handover.marker_bytes:
        return Part(f"{done} {handover.marker_bytes} bytes of the marker.", "fail", _SCRUB)
    if handover.nonzero_bytes:
        others = f"{handover.nonzero_bytes} other bytes that were not zero"
        return Part(f"{done} no marker, but {others}.", "warn", _SCRUB)
    return Part(f"{done} only zeroes.", "pass")


def _coverage(residue: Residue) -> Iterator[Part]:
    whole = "this slice's" if residue.is_of_slice else "the usable"
    yield Part(f"Covered: {covered_percent(residue):g}% of {whole} {residue.shown_mib} MiB.")
    if residue.was_held_back:
        yield Part(
            "The card is in use, so only a quarter of what was free was taken; --allow-busy takes "
            "it all."
        )
    if residue.is_of_slice or residue.was_held_back:
        yield Part("The next process may have been given other pages than those that were marked.")


def _control(residue: Residue) -> Part:
    if residue.problem:
        return untested("Positive control", residue.problem)
    found = f"{residue.control_found_bytes} of {residue.control_bytes} bytes of its own marker"
    text = f"Positive control: a process that recycled memory in its pool found {found}"
    if residue.control_found_bytes:
        return Part(f"{text}.", "pass")
    return Part(f"{text}, so this test may be unable to see residue.", "not-tested")


def on_chip(seen: OnChip) -> Check:
    if seen.problem:
        what = "Registers, shared and local memory"
        return check("on-chip-residue", untested(what, seen.problem), Part(_L2))
    method = Part("One process's kernels left a marker while another's read without writing.")
    return check("on-chip-residue", method, *(_store(seen, store) for store in _STORES), Part(_L2))


def _store(seen: OnChip, store: str) -> Part:
    name, found = _STORES[store], seen.found_by_other[store]
    if found:
        fix = f"Give tenants that distrust each other separate cards or MIG instances: {_SEPARATE}."
        return Part(f"{name}: the other process found up to {found} words of it.", "fail", fix)
    if not seen.found_by_writer[store]:
        return untested(name, "the writer's own next kernel, the positive control, found nothing")
    return Part(
        f"{name}: the writer's next kernel found it, and the other process did not.", "pass"
    )


def rotation(seen: Rotation) -> Check:
    caveat = Part("Used memory counts allocations, so this is no evidence about contents.")
    return check("rotation", _return_to_baseline(seen), caveat)


def _return_to_baseline(seen: Rotation) -> Part:
    if seen.problem or seen.during_mib <= seen.before_mib:
        return untested("Used memory", seen.problem or "NVML did not show the tenant's memory")
    text = (
        f"NVML showed {seen.before_mib} MiB used before a tenant, {seen.during_mib} with it, and "
        f"{seen.after_mib} after it was killed."
    )
    if seen.has_returned:
        return Part(text, "pass")
    if seen.is_busy:
        others = "The card's other users may have taken the difference."
        return Part(f"{text} {others}", "not-tested", "Run the audit on an idle card.")
    fix = (
        "Find what holds the card with `fuser -v /dev/nvidia*` on the host. If nothing does, drain "
        "the node and run `nvidia-smi --gpu-reset`."
    )
    return Part(text, "fail", fix)
