"""Alibaba's cGPU keys. Clusters count `gpu-mem` in GiB or in MiB, so there is a form for each."""

from functools import partial

from aliquot.admission.forms.form import Form, Limits, parse_percent, refusing_at, split_evenly
from aliquot.model.assignment import Assignment
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Inventory
from aliquot.model.keys import ALIYUN_COMPUTE, ALIYUN_MEMORY, ALIYUN_UNIT_MIB
from aliquot.model.quantity import checked_slice_mib, parse_units
from aliquot.model.request import Ask

COUNT_LABEL = "aliyun.com/gpu-count"
_IMPLAUSIBLE_GIB = 1024


def _parse_units(unit: str, value: object) -> int:
    amount = parse_units(value, unit)
    if unit == "GiB" and amount >= _IMPLAUSIBLE_GIB:
        raise BadInputError(
            f"{value} GiB fits no card; write GiB, or if this cluster counts the key in MiB, "
            "set aliyunMemoryUnit: MiB in aliquot's config"
        )
    return amount


def _read(unit: str, limits: Limits) -> Ask | None:
    total = limits.read(ALIYUN_MEMORY, partial(_parse_units, unit))
    compute = limits.read(ALIYUN_COMPUTE, parse_percent)
    if not total:
        limits.refuse_compute_alone(ALIYUN_COMPUTE, compute, ALIYUN_MEMORY)
        return None
    gpus, each = split_evenly(limits, COUNT_LABEL, total, unit)
    with refusing_at(limits.path(ALIYUN_MEMORY)):
        memory = checked_slice_mib(each * ALIYUN_UNIT_MIB[unit], f"{each} {unit}")
    return Ask(gpus=gpus, memory_mib=memory, compute_percent=compute or None)


BY_UNIT = {
    unit: Form(
        f"aliyun-{unit.lower()}",
        (ALIYUN_MEMORY, ALIYUN_COMPUTE),
        partial(_read, unit),
        labels=(COUNT_LABEL,),
    )
    for unit in ALIYUN_UNIT_MIB
}


def variables(
    form: str, container: str, assignment: Assignment, inventory: Inventory
) -> dict[str, str]:
    """What programs written for cGPU read. They inform, and limit nothing."""
    unit = next((ALIYUN_UNIT_MIB[u] for u, known in BY_UNIT.items() if known.name == form), None)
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
