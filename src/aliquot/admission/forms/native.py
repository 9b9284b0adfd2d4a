"""aliquot's own keys."""

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count, parse_percent
from aliquot.model.errors import RefusedError
from aliquot.model.keys import COMPUTE, GPUS, MEMORY
from aliquot.model.quantity import parse_quantity, parse_slice_mib
from aliquot.model.request import Ask


def _read(limits: Limits) -> Ask | None:
    memory = limits.read(MEMORY, parse_slice_mib)
    compute = limits.read(COMPUTE, parse_percent)
    gpus = limits.read(GPUS, parse_gpu_count)
    if compute == 0:
        raise RefusedError(limits.path(COMPUTE), "0% would never run; write 1 to 100, or remove it")
    if memory is None:
        limits.refuse_compute_alone(COMPUTE, compute, MEMORY)
        return Ask(gpus=gpus) if gpus else None
    if gpus == 0:
        raise RefusedError(limits.path(GPUS), f"memory needs a GPU; write 1, or remove {MEMORY}")
    return Ask(gpus=gpus or 1, memory_mib=memory, compute_percent=compute)


def _for_template(key: str, value: object) -> tuple[str, str] | None:
    """A size such as 0.3Gi is no whole number of bytes."""
    if key == MEMORY and parse_quantity(value).denominator != 1:
        return f"{parse_slice_mib(value)}Mi", ""
    return None


NATIVE = Form("native", (MEMORY, COMPUTE, GPUS), _read, _for_template)
