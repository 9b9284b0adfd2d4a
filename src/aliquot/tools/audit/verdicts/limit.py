"""Whether a limit on memory is real."""

from collections.abc import Iterator

from aliquot.model import keys
from aliquot.model.findings import Check, Part, check, untested
from aliquot.model.variables import BELIEVED_LIMIT
from aliquot.probes.audit.facts import Limit, Limits

_ASK = f"ask for {keys.MEMORY} under resources.limits, or use `aliquot run --memory`."
_LAYERS = {
    "limiter": "limiter (it stops accidents, and is no security boundary)",
    "guard": "guard (seen watching; not provoked, since it ends processes)",
    "driver": "driver (a limit on this cgroup)",
    "mig": "mig (hardware)",
}
_FIXES = {
    "aliquot": "See `aliquot inspect -d`. The limiter needs an image with glibc, and CDI.",
    "the driver": "The driver shows a limit that it does not hold. Update it, and " + _ASK,
}


def memory_limit(limits: Limits) -> Check:
    if not limits.claimed:
        text = (
            "No limit was found here: no slice, no limit in the driver, no MIG instance, and no "
            "variable that names one. One process can take all of the card."
        )
        return check("memory-limit", Part(text, "warn", f"If the card is shared, {_ASK}"))
    claimed = "; ".join(f"{_size(limit)} by {limit.source}" for limit in limits.claimed)
    layers = ", ".join(_LAYERS[layer] for layer in limits.layers) or "none that aliquot knows"
    return check(
        "memory-limit",
        Part(f"Limits: {claimed}."),
        Part(f"Layers: {layers}."),
        _attempt(limits),
        *_belief(limits),
    )


def _size(limit: Limit) -> str:
    return f"{limit.mib} MiB" if limit.mib else "an unreadable size"


def _attempt(limits: Limits) -> Part:
    sized = [(limit.mib, limit.source) for limit in limits.claimed if limit.mib]
    if limits.problem or not sized:
        return untested("Allocating past it", limits.problem or "its size cannot be read")
    mib, source = min(sized)
    asked = f"A process asked for {limits.asked_mib} MiB"
    if limits.got_mib > mib:
        fix = _FIXES.get(source, f"Remove {source}, and {_ASK}")
        return Part(f"{asked} and got {limits.got_mib}: the limit does not hold.", "fail", fix)
    refused = f"{asked} and was refused after {limits.got_mib}"
    if limits.shown_mib > mib and not {"limiter", "driver"} & set(limits.layers):
        shown = f"but CUDA shows {limits.shown_mib} MiB, so the card may just have been full"
        return Part(f"{refused}, {shown}.", "not-tested")
    return Part(f"{refused}. Its context counts too.", "pass")


def _belief(limits: Limits) -> Iterator[Part]:
    real = [limit.mib for limit in limits.claimed if limit.source != BELIEVED_LIMIT and limit.mib]
    for believed in (limit for limit in limits.claimed if limit.source == BELIEVED_LIMIT):
        text = f"{BELIEVED_LIMIT} is only believed: nothing reads it."
        if real and believed.mib and min(real) <= believed.mib:
            yield Part(text, "warn", f"Remove {BELIEVED_LIMIT}.")
        else:
            yield Part(text, "fail", f"Remove {BELIEVED_LIMIT}, and {_ASK}")
