"""How large a pod's GPU request may be. docs/reference/requests.md states these limits."""

from collections.abc import Mapping

from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import encode
from aliquot.model.grant import MAX_GPUS
from aliquot.model.names import ASSIGNMENT_ANNOTATION, REQUEST_ANNOTATION, RETRY_ANNOTATION
from aliquot.model.quantity import LARGEST_SLICE_MIB
from aliquot.model.request import Request

MOST_GPU_CONTAINERS = 128
MOST_SLICES = 512  # each container's cards, added up
MOST_MODELS = 64  # in one list
MOST_UUIDS = 1024  # in one list
LONGEST_NAME = 96  # of a model or a UUID, as in NVML
MOST_ANNOTATION_BYTES = 256 << 10  # the API server's limit, on keys and values together

TOO_MANY_CONTAINERS = (
    f"a pod may have at most {MOST_GPU_CONTAINERS} containers with a GPU, init containers "
    "included; move some of them to another pod"
)

_LONGEST_LABEL = 63
_RETRY_BYTES = len(RETRY_ANNOTATION) + 32
_LONGEST_SLICE = Slice(
    container="",
    role="sidecar",
    uuid="x" * LONGEST_NAME,
    memory_mib=LARGEST_SLICE_MIB,
    compute_percent=100,
    whole=True,
    enforced=False,
    schedule_only=True,
    mps=True,
    card_mib=LARGEST_SLICE_MIB,
    park_after_seconds=10**11,
)
_SLICE_BYTES = len(encode(_LONGEST_SLICE))
_ASSIGNMENT_BYTES = len(ASSIGNMENT_ANNOTATION) + len(
    encode(Assignment(slices=(), trust_domain="x" * _LONGEST_LABEL))
)
# A waiting pod whose annotations are no larger has room for any Assignment.
SAFE_ANNOTATION_BYTES = MOST_ANNOTATION_BYTES - (
    _RETRY_BYTES + _ASSIGNMENT_BYTES + MOST_SLICES * (_SLICE_BYTES + _LONGEST_LABEL)
)


def why_too_large(request: Request) -> str | None:
    """An earlier release admitted pods of any size, so a stored Request may be past the limits."""
    choice = request.choice
    if len(request.containers) > MOST_GPU_CONTAINERS:
        return TOO_MANY_CONTAINERS
    slices = sum(min(wanted.ask.gpus, MAX_GPUS) for wanted in request.containers)
    if slices > MOST_SLICES:
        return (
            f"a pod's containers may ask for at most {MOST_SLICES} GPUs in all, and these ask for "
            f"{slices}; move some of them to another pod"
        )
    return (
        why_too_long(choice.models, MOST_MODELS, "models")
        or why_too_long(choice.not_models, MOST_MODELS, "models")
        or why_too_long(choice.uuids, MOST_UUIDS, "UUIDs")
        or why_too_long(choice.not_uuids, MOST_UUIDS, "UUIDs")
    )


def why_too_long(names: tuple[str, ...], most: int, what: str) -> str | None:
    if len(names) > most:
        return (
            f"a list may name at most {most} {what}, and this pod's names {len(names)}; "
            "shorten it, or choose nodes with a nodeSelector"
        )
    if names and (longest := max(map(len, names))) > LONGEST_NAME:
        return (
            f"a name in a list of {what} may have at most {LONGEST_NAME} characters, and one has "
            f"{longest}; separate the names with commas"
        )
    return None


def why_no_room(annotations: Mapping[str, str], request: Request) -> str | None:
    """The API server does not check what a Binding adds. Past its limit it refuses every later
    change to the pod, its status and its eviction included."""
    ours = _RETRY_BYTES + _ASSIGNMENT_BYTES + len(REQUEST_ANNOTATION)
    ours += max(_bytes(encode(request)), _bytes(annotations.get(REQUEST_ANNOTATION, "")))
    ours += sum(
        min(wanted.ask.gpus, MAX_GPUS) * (_SLICE_BYTES + len(wanted.name))
        for wanted in request.containers
    )
    theirs = annotation_bytes(annotations)
    if (excess := theirs + ours - MOST_ANNOTATION_BYTES) <= 0:
        return None
    return (
        f"the pod's annotations take {theirs} of the {MOST_ANNOTATION_BYTES} bytes that Kubernetes "
        f"allows, and aliquot needs {ours} for its own; shorten them by {excess} bytes"
    )


def annotation_bytes(annotations: Mapping[str, str]) -> int:
    """Without those that aliquot writes before it binds the pod."""
    ours = REQUEST_ANNOTATION, RETRY_ANNOTATION
    return sum(_bytes(key + text) for key, text in annotations.items() if key not in ours)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))
