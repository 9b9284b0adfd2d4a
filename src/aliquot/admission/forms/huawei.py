"""Huawei's xGPU keys. With the pod's label, both are totals for all its cards."""

from aliquot.admission.forms.form import Form, Limits, refusing_at, split_evenly
from aliquot.model.errors import RefusedError
from aliquot.model.grant import MAX_GPUS
from aliquot.model.keys import HUAWEI_COMPUTE, HUAWEI_MEMORY, HUAWEI_UNIT_MIB
from aliquot.model.quantity import checked_slice_mib, parse_count, parse_units
from aliquot.model.request import Ask

COUNT_LABEL = "volcano.sh/gpu-num"
COMPUTE_STEP = 5


def _read(limits: Limits) -> Ask | None:
    units = limits.read(HUAWEI_MEMORY, lambda value: parse_units(value, "128 MiB units"))
    percent = limits.read(
        HUAWEI_COMPUTE, lambda value: parse_count(value, "a percentage", 100 * MAX_GPUS)
    )
    if not units:
        limits.refuse_compute_alone(HUAWEI_COMPUTE, percent, HUAWEI_MEMORY)
        return None
    gpus, units = split_evenly(limits, COUNT_LABEL, units, "units of 128 MiB")
    _, compute = split_evenly(limits, COUNT_LABEL, percent or 0, "percent")
    if compute % COMPUTE_STEP or compute > 100:
        raise RefusedError(
            limits.path(HUAWEI_COMPUTE),
            f"gives each GPU {compute}%; make that a multiple of {COMPUTE_STEP}, up to 100",
        )
    with refusing_at(limits.path(HUAWEI_MEMORY)):
        memory = checked_slice_mib(units * HUAWEI_UNIT_MIB, f"{units} x 128 MiB")
    return Ask(
        gpus=gpus,
        memory_mib=memory,
        compute_percent=compute or None,
        takes_card="always" if compute == 100 else "when-full",
    )


HUAWEI = Form("huawei", (HUAWEI_MEMORY, HUAWEI_COMPUTE), _read, labels=(COUNT_LABEL,))
