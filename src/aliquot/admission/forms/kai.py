"""KAI's and Run:ai's annotations. The older ones speak for one container, and the newer name it."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count, refusing_at
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.podspec import Pod, annotation_path
from aliquot.model.quantity import checked_slice_mib, parse_slice_mib, parse_units
from aliquot.model.request import MILLION, Ask, Request
from aliquot.model.validation import suggestion

FRACTION = "gpu-fraction"
MEMORY = "gpu-memory"
DEVICES = "gpu-fraction-num-devices"
CONTAINER = "gpu-fraction-container-name"

# A container's own keys are this, its name, a dot, and one of the endings.
OWN_PREFIX = "nvidia.com/container."
_REQUEST, _LIMIT = "gpu-memory.request", "gpu-memory.limit"
_COMPUTE = ("gpu-compute.request", "gpu-compute.min-guaranteed", "gpu-compute.max-allowed")
OWN_ENDINGS = (_REQUEST, _LIMIT, *_COMPUTE)
_OWN_PATTERN = (
    rf"^nvidia[.]com/container[.]([^.]+)[.]({'|'.join(OWN_ENDINGS).replace('.', '[.]')})$"
)
_OWN_KEY = re.compile(_OWN_PATTERN)

_LONGEST_NAME = 63
_MOST_SUGGESTED = 20


def _parse_fraction(text: str) -> int:
    is_decimal = re.fullmatch(r"0?\.[0-9]{1,30}", text)
    if not is_decimal or not (millionths := int(Fraction(text) * MILLION)):
        raise BadInputError(f"{text[:40]!r} is not between 0 and 1; write a value like '0.5'")
    return millionths


def _parse_compute(text: str) -> int:
    is_all = re.fullmatch(r"1(\.0*)?", text)
    return 100 if is_all else math.ceil(Fraction(100 * _parse_fraction(text), MILLION))


def _parse_memory(text: str) -> int:
    return checked_slice_mib(parse_units(text, "MiB"), f"{text} MiB")


def _parse_devices(text: str) -> int:
    if not (count := parse_gpu_count(text)):
        raise BadInputError("0 GPUs hold no memory; write '1' or more, or remove it")
    return count


def _annotation(pod: Pod, key: str, parse: Callable[[str], int]) -> int | None:
    if (text := pod.metadata.annotations.get(key)) is None:
        return None
    with refusing_at(annotation_path(key)):
        return parse(text.strip())


def _read(limits: Limits) -> Ask | None:
    pod, container = limits.pod, limits.member.container
    annotations, first = pod.metadata.annotations, pod.spec.containers[0]
    if not annotations:
        return None
    if container is first:
        _check_pod(pod)
    own = f"{OWN_PREFIX}{container.name}."
    share, memory = None, _annotation(pod, own + _REQUEST, parse_slice_mib)
    if container.name == annotations.get(CONTAINER, first.name):
        share = _annotation(pod, FRACTION, _parse_fraction)
        plain = _annotation(pod, MEMORY, _parse_memory)
        if memory and (share or plain not in (None, memory)):
            other = FRACTION if share else MEMORY
            raise RefusedError(annotation_path(own + _REQUEST), f"differs from {other}; keep one")
        memory = memory or plain
    if not (share or memory):
        memory = _annotation(pod, own + _LIMIT, parse_slice_mib)
    compute_key = next((own + end for end in _COMPUTE if own + end in annotations), None)
    if not (share or memory):
        if compute_key:
            problem = f"a compute share needs memory; add {own + _REQUEST}"
            raise RefusedError(annotation_path(compute_key), problem)
        return None
    return Ask(
        gpus=_annotation(pod, DEVICES, _parse_devices) or 1,
        memory_mib=memory,
        memory_millionths=share,
        compute_percent=_annotation(pod, compute_key, _parse_compute) if compute_key else None,
    )


def _check_pod(pod: Pod) -> None:
    """The mistakes that no one container would find."""
    annotations = pod.metadata.annotations
    if FRACTION in annotations and MEMORY in annotations:
        raise RefusedError(annotation_path(MEMORY), f"cannot stand beside {FRACTION}; keep one")
    named = {key: match[1] for key in annotations if (match := _OWN_KEY.match(key))}
    if not (named or FRACTION in annotations or MEMORY in annotations):
        for key in filter(annotations.__contains__, (DEVICES, CONTAINER)):
            raise RefusedError(annotation_path(key), f"needs a size; add {FRACTION} or {MEMORY}")
    if CONTAINER in annotations:
        named[CONTAINER] = annotations[CONTAINER]
    for key, name in named.items():
        if name not in pod.by_name:
            name = name[:_LONGEST_NAME]
            names = [member.container.name for member in islice(pod.members(), _MOST_SUGGESTED)]
            raise RefusedError(
                annotation_path(key), f"there is no container {name}; {suggestion(name, names)}"
            )


def idle_limits(pod: Pod, request: Request) -> Iterator[str]:
    """Run:ai lends memory above a request, and ends the borrower to get it back. We lend none."""
    for wanted in request.containers:
        key = f"{OWN_PREFIX}{wanted.name}.{_LIMIT}"
        if key in pod.metadata.annotations:
            with suppress(BadInputError):
                if _annotation(pod, key, parse_slice_mib) == wanted.ask.memory_mib:
                    continue
            yield (
                f"annotation {key} has no effect: the container is held to its request, "
                f"{wanted.ask}; if it needs more, raise that"
            )


KAI = Form(
    "kai",
    (),
    _read,
    annotations=(FRACTION, MEMORY, DEVICES, CONTAINER),
    annotation_pattern=_OWN_PATTERN,
)
