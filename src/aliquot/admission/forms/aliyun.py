"""Alibaba's cGPU keys. Clusters count `gpu-mem` in GiB or in MiB, so there is a form for each."""

from functools import partial

from aliquot.admission.forms.form import (
    Form,
    Limits,
    parse_gpu_count,
    parse_percent,
    refusing_at,
)
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.inventory import Inventory
from aliquot.model.podspec import Container
from aliquot.model.quantity import MIB_PER_GIB, checked_slice_mib, parse_quantity
from aliquot.model.request import Ask

MEMORY = "aliyun.com/gpu-mem"
COMPUTE = "aliyun.com/gpu-core.percentage"
COUNT_LABEL = "aliyun.com/gpu-count"
OPT_OUT_VARIABLE = "CGPU_DISABLE"

UNIT_MIB = {"GiB": MIB_PER_GIB, "MiB": 1}
_IMPLAUSIBLE_GIB = 1024


def _parse_units(unit: str, value: object) -> int:
    amount = parse_quantity(value, example="3")
    if amount.denominator != 1 or str(value).endswith("i"):
        raise BadInputError(f"{value} is not a count of {unit}; write a whole number with no unit")
    if unit == "GiB" and amount >= _IMPLAUSIBLE_GIB:
        raise BadInputError(
            f"{value} GiB fits no card; write GiB, or if this cluster counts the key in MiB, "
            "set aliyunMemoryUnit: MiB in aliquot's config"
        )
    return int(amount)


def _read(unit: str, limits: Limits) -> Ask | None:
    total = limits.read(MEMORY, partial(_parse_units, unit))
    compute = limits.read(COMPUTE, parse_percent)
    if not total:
        if compute:
            raise RefusedError(limits.path(COMPUTE), f"a compute share needs memory; add {MEMORY}")
        return None
    with refusing_at(("metadata", "labels", COUNT_LABEL)):
        gpus = parse_gpu_count(limits.pod.metadata.labels.get(COUNT_LABEL, 1))
        if gpus == 0 or total % gpus:
            raise BadInputError(
                f"{total} {unit} in all does not divide evenly among {gpus} GPUs; change either"
            )
    with refusing_at(limits.path(MEMORY)):
        memory = checked_slice_mib(total // gpus * UNIT_MIB[unit], f"{total // gpus} {unit}")
    return Ask(gpus=gpus, memory_mib=memory, compute_percent=compute or None)


BY_UNIT = {
    unit: Form(f"aliyun-{unit.lower()}", (MEMORY, COMPUTE), partial(_read, unit))
    for unit in UNIT_MIB
}


def opts_out(container: Container) -> bool:
    """As in the kubelet, the last of several definitions wins."""
    values = {variable.name: variable.value for variable in container.env}
    return values.get(OPT_OUT_VARIABLE, "").lower() == "true"


def variables(
    form: str, container: str, assignment: Assignment, inventory: Inventory
) -> dict[str, str]:
    """What programs written for cGPU read. They inform, and limit nothing."""
    unit = next((UNIT_MIB[unit] for unit, known in BY_UNIT.items() if known.name == form), None)
    own = assignment.of(container)
    gpus = [gpu for piece in own if (gpu := inventory.gpu(piece.uuid))]
    if unit is None or not gpus:
        return {}
    return {
        "ALIYUN_COM_GPU_MEM_IDX": ",".join(str(gpu.index) for gpu in gpus),
        "ALIYUN_COM_GPU_MEM_POD": str(sum(s.memory_mib for s in assignment.slices) // unit),
        "ALIYUN_COM_GPU_MEM_CONTAINER": str(sum(piece.memory_mib for piece in own) // unit),
        "ALIYUN_COM_GPU_MEM_DEV": str(gpus[0].usable_mib // unit),
    }
