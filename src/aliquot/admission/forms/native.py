"""aliquot's own keys."""

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count, parse_percent
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.keys import COMPUTE, GPUS, MEMORY, THOUSANDTHS
from aliquot.model.quantity import parse_count, parse_quantity, parse_slice_mib
from aliquot.model.request import MILLION, WHOLE_CARD, Ask


def _parse_thousandths(value: object) -> int:
    if not (count := parse_count(value, "a number of thousandths", WHOLE_CARD)):
        raise BadInputError(f"0 holds no memory; write 1 to {WHOLE_CARD}, or remove it")
    return count


def _read(limits: Limits) -> Ask | None:
    memory = limits.read(MEMORY, parse_slice_mib)
    thousandths = limits.read(THOUSANDTHS, _parse_thousandths)
    compute = limits.read(COMPUTE, parse_percent)
    gpus = limits.read(GPUS, parse_gpu_count)
    if compute == 0:
        raise RefusedError(limits.path(COMPUTE), "0% would never run; write 1 to 100, or remove it")
    if memory and thousandths:
        raise RefusedError(limits.path(THOUSANDTHS), f"cannot stand beside {MEMORY}; keep one")
    if not (memory or thousandths):
        limits.refuse_compute_alone(COMPUTE, compute, MEMORY)
        return Ask(gpus=gpus) if gpus else None
    if gpus == 0:
        size = MEMORY if memory else THOUSANDTHS
        raise RefusedError(limits.path(GPUS), f"memory needs a GPU; write 1, or remove {size}")
    if thousandths == WHOLE_CARD:
        share = MILLION if compute else None
        return Ask(gpus=gpus or 1, memory_millionths=share, compute_percent=compute)
    return Ask(
        gpus=gpus or 1, memory_mib=memory, memory_thousandths=thousandths, compute_percent=compute
    )


def _for_template(key: str, value: object) -> tuple[str, str] | None:
    """A size such as 0.3Gi is no whole number of bytes."""
    if key == MEMORY and parse_quantity(value).denominator != 1:
        return f"{parse_slice_mib(value)}Mi", ""
    return None


NATIVE = Form("native", (MEMORY, COMPUTE, GPUS, THOUSANDTHS), _read, _for_template)
