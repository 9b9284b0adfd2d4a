"""The KAI scheduler's annotations, which speak for one container of their pod."""

import re
from collections.abc import Callable
from fractions import Fraction
from itertools import islice

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count, refusing_at
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.podspec import Pod, annotation_path
from aliquot.model.quantity import checked_slice_mib, parse_units
from aliquot.model.request import MILLION, Ask
from aliquot.model.validation import suggestion

FRACTION = "gpu-fraction"
MEMORY = "gpu-memory"
DEVICES = "gpu-fraction-num-devices"
CONTAINER = "gpu-fraction-container-name"

_LONGEST_NAME = 63
_MOST_SUGGESTED = 20


def _parse_fraction(text: str) -> int:
    is_decimal = re.fullmatch(r"0?\.[0-9]{1,30}", text)
    if not is_decimal or not (millionths := int(Fraction(text) * MILLION)):
        raise BadInputError(f"{text[:40]!r} is not between 0 and 1; write a value like '0.5'")
    return millionths


def _parse_memory(text: str) -> int:
    return checked_slice_mib(parse_units(text, "MiB"), f"{text} MiB")


def _parse_devices(text: str) -> int:
    if not (count := parse_gpu_count(text)):
        raise BadInputError("0 GPUs hold no memory; write '1' or more, or remove it")
    return count


def _annotation(pod: Pod, key: str, parse: Callable[[str], int]) -> int | None:
    with refusing_at(annotation_path(key)):
        text = pod.metadata.annotations.get(key)
        return None if text is None else parse(text.strip())


def _read(limits: Limits) -> Ask | None:
    pod, name = limits.pod, limits.member.container.name
    chosen = pod.metadata.annotations.get(CONTAINER, pod.spec.containers[0].name)
    # The first container stands in for one that is missing, so that a mistake is still found.
    if name != chosen and limits.member.container is not pod.spec.containers[0]:
        return None
    share, memory = (
        _annotation(pod, FRACTION, _parse_fraction),
        _annotation(pod, MEMORY, _parse_memory),
    )
    if share and memory:
        raise RefusedError(annotation_path(MEMORY), f"cannot stand beside {FRACTION}; keep one")
    if not (share or memory):
        for key in filter(pod.metadata.annotations.__contains__, (DEVICES, CONTAINER)):
            raise RefusedError(annotation_path(key), f"needs a size; add {FRACTION} or {MEMORY}")
        return None
    if chosen not in pod.by_name:
        chosen = chosen[:_LONGEST_NAME]
        names = [member.container.name for member in islice(pod.members(), _MOST_SUGGESTED)]
        raise RefusedError(
            annotation_path(CONTAINER),
            f"there is no container {chosen}; {suggestion(chosen, names)}",
        )
    if chosen != name:
        return None
    devices = _annotation(pod, DEVICES, _parse_devices) or 1
    return Ask(gpus=devices, memory_mib=memory, memory_millionths=share)


KAI = Form("kai", (), _read, annotations=(FRACTION, MEMORY, DEVICES, CONTAINER))
