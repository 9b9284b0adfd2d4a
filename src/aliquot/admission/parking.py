"""`park-after`: which pods can be parked, and the host memory that they need for it."""

from collections.abc import Iterator
from fractions import Fraction

from msgspec import structs

from aliquot.admission.elastic import setting
from aliquot.admission.fleet import Fleet, candidate_slices
from aliquot.admission.policy import Namespace
from aliquot.model.duration import parse_seconds
from aliquot.model.errors import FieldPath, RefusedError
from aliquot.model.names import PARK_AFTER_ANNOTATION
from aliquot.model.podspec import Pod, Resources, amount_of
from aliquot.model.quantity import MIB
from aliquot.model.request import ContainerRequest, Request, peak


def with_parking(request: Request, pod: Pod, namespace: Namespace, fleet: Fleet) -> Request:
    seconds = setting(PARK_AFTER_ANNOTATION, parse_seconds, pod, namespace)
    if why_never_parked(request, fleet):
        seconds = None
    containers = (structs.replace(c, park_after_seconds=seconds) for c in request.containers)
    return structs.replace(request, containers=tuple(containers))


def why_never_parked(request: Request, fleet: Fleet) -> str | None:
    if request.wants_mig:
        return "the driver cannot park a MIG instance"
    for wanted in request.containers:
        ask, name = wanted.ask, f"container {wanted.name}"
        if ask.gpus > 1:
            return f"{name} asks for several GPUs or replicas, and only one slice can be parked"
        if not wanted.enforced:
            return f"{name} is not enforced, so nothing would wake it"
        options = list(candidate_slices(wanted, request.choice, fleet()))
        is_whole = ask.takes_card == "always" or not (ask.is_sized or ask.offer)
        if is_whole or (options and all(piece.whole for piece in options)):
            return f"{name} has a whole GPU, and only a slice can be parked"
        if options and all(piece.mps for piece in options):
            return "the driver cannot park a client of MPS"
    return None


def warnings_for(pod: Pod, request: Request, fleet: Fleet) -> Iterator[str]:
    if PARK_AFTER_ANNOTATION in pod.metadata.annotations and not request.parks:
        why = why_never_parked(request, fleet)
        yield f"annotation {PARK_AFTER_ANNOTATION} has no effect, since {why}"


def check_host_memory(pod: Pod, request: Request, fleet: Fleet, is_template: bool) -> Iterator[str]:
    """Refuses too little. A template that names none only gets a warning, since a LimitRange may
    give its pods a default."""
    if not request.parks:
        return
    sizes = [(each, _most_mib(each, request, fleet)) for each in request.containers]
    all_mib = int(peak((each.role, Fraction(mib)) for each, mib in sizes))
    cause = PARK_AFTER_ANNOTATION
    cause += "" if cause in pod.metadata.annotations else ", which its namespace sets"
    is_covered = _covers(pod.spec.resources, ("spec", "resources"), all_mib, cause)
    for wanted, mib in sizes:
        container, _, path = pod.member(wanted.name)
        if not (_covers(container.resources, (*path, "resources"), mib, cause) or is_covered):
            problem = f"container {wanted.name} asks for no host memory; {_fix(mib, cause)}"
            if not is_template:
                raise RefusedError((*path, "resources", "requests", "memory"), problem)
            yield f"its pods are refused unless a LimitRange gives them enough: {problem}"


def _most_mib(wanted: ContainerRequest, request: Request, fleet: Fleet) -> int:
    options = candidate_slices(wanted, request.choice, fleet())
    sizes = (piece.memory_mib for piece in options if piece.park_after_seconds)
    return max(wanted.ask.memory_mib or 0, request.grow_to_mib or 0, *sizes)


def _covers(resources: Resources, path: FieldPath, mib: int, cause: str) -> bool:
    """False if they name no memory. A limit stands for a request that is left out."""
    named = [part for part in ("requests", "limits") if "memory" in getattr(resources, part)]
    for part in named:
        if amount_of(getattr(resources, part), "memory", (*path, part)) < mib * MIB:
            raise RefusedError((*path, part, "memory"), f"this is too little; {_fix(mib, cause)}")
    return bool(named)


def _fix(mib: int, cause: str) -> str:
    return (
        f"with {cause}, its GPU memory moves to the host, so ask for {mib}Mi of "
        "memory more than the program itself needs"
    )
