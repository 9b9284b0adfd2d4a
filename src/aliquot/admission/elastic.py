"""The annotations with which a slice grows by itself, is reclaimed when idle, or is resized."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import structs

from aliquot.admission.policy import Namespace
from aliquot.model import keys, names
from aliquot.model.assignment import Assignment
from aliquot.model.codec import decode
from aliquot.model.duration import parse_seconds
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.podspec import Pod, annotation_path
from aliquot.model.quantity import parse_slice_mib
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.resize import Size, read_wish

_HELD_BY_KUEUE = "Kueue holds this pod to the size that it admitted, so ask for more from the start"


def with_elasticity(request: Request, pod: Pod, namespace: Namespace) -> Request:
    grow_to_mib = setting(names.GROW_TO_ANNOTATION, _parse_grow_to, pod, namespace)
    seconds = setting(names.RECLAIM_AFTER_ANNOTATION, parse_seconds, pod, namespace)
    request = structs.replace(request, reclaim_after_seconds=seconds)
    if request.queued or not (grow_to_mib and grown_asks(request, grow_to_mib)):
        return request
    # Packed tightly, it would have nothing to grow into.
    choice = structs.replace(
        request.choice,
        node_policy=request.choice.node_policy or "spread",
        card_policy=request.choice.card_policy or "spread",
    )
    return structs.replace(request, grow_to_mib=grow_to_mib, choice=choice)


def grown_asks(request: Request, mib: int) -> dict[str, Ask]:
    """By container, for those that can grow to this."""
    return {
        each.name: Ask(gpus=each.ask.gpus, memory_mib=mib, compute_percent=each.ask.compute_percent)
        for each in request.containers
        if _may_grow(each, mib)
    }


def warnings_for(pod: Pod, request: Request) -> Iterator[str]:
    has_asked = pod.metadata.annotations.get(names.GROW_TO_ANNOTATION, "0") != "0"
    if has_asked and request.queued:
        yield f"annotation {names.GROW_TO_ANNOTATION} has no effect; {_HELD_BY_KUEUE}"
    elif has_asked and not request.grow_to_mib:
        yield (
            f"annotation {names.GROW_TO_ANNOTATION} has no effect; only an enforced slice that is "
            f"smaller than that can grow, so ask for less {keys.MEMORY}"
        )


def refuse_bad_wish(
    new: Mapping[str, str],
    old: Mapping[str, str],
    looks_queued: bool = False,
    why_outside: Callable[[Request, Mapping[str, Ask]], str | None] = lambda request, asks: None,
) -> None:
    """For the annotations of a pod that is being changed.

    A Request of release 0.1 does not say whether it is queued, so the pod's marks count too.
    """
    key = names.RESIZE_ANNOTATION
    if not new.get(key) or new[key] == old.get(key):
        return
    try:
        if names.REQUEST_ANNOTATION not in old:
            raise BadInputError("this pod has no GPU from aliquot, so there is nothing to resize")
        if names.ASSIGNMENT_ANNOTATION not in old:
            raise BadInputError("the pod has no GPU yet; wait, or create it with another request")
        request = decode(old[names.REQUEST_ANNOTATION], Request)
        assigned = decode(old[names.ASSIGNMENT_ANNOTATION], Assignment)
        asks = {}
        for name, size in read_wish(new[key], assigned).items():
            first = Size.of((slices := assigned.of(name))[0])
            if (request.queued or looks_queued) and first.covering(size) != first:
                raise BadInputError(f"container {name} can have at most {first}: {_HELD_BY_KUEUE}")
            asks[name] = Ask(
                gpus=len(slices), memory_mib=size.memory_mib, compute_percent=size.compute_percent
            )
        if problem := why_outside(request, asks):
            raise BadInputError(problem)
    except BadInputError as error:
        raise RefusedError(annotation_path(key), str(error)) from error


def setting(key: str, parse: Callable[[str], int], pod: Pod, namespace: Namespace) -> int | None:
    """The namespace's is the default, and the most."""
    own, theirs = pod.metadata.annotations.get(key), namespace.labels.get(key)
    try:
        most = None if theirs is None else parse(theirs)
    except BadInputError as error:
        problem = f"an administrator must mend {key} on namespace {namespace.name}: {error}"
        raise RefusedError((), problem) from error
    try:
        value = most if own is None else parse(own)
    except BadInputError as error:
        raise RefusedError(annotation_path(key), str(error)) from error
    if value and most is not None and value > most:
        problem = f"namespace {namespace.name} allows at most {theirs}; write that or less"
        raise RefusedError(annotation_path(key), problem)
    return value


def _parse_grow_to(text: str) -> int:
    return 0 if text == "0" else parse_slice_mib(text)


def _may_grow(wanted: ContainerRequest, grow_to_mib: int) -> bool:
    """What a replica or a share is depends on the node, so the agent decides about those."""
    ask = wanted.ask
    is_slice = ask.is_sized or ask.offer.endswith(keys.SHARED_SUFFIX)
    is_held = wanted.enforced and ask.takes_card != "always"
    return is_slice and is_held and (ask.memory_mib or 0) < grow_to_mib
