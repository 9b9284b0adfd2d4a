"""Puts together the outputs that describe one machine.

CUDA and NVML number cards differently, so a number is the last resort for telling which is which.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import structs

from aliquot.model.errors import BadInputError
from aliquot.tools.links.readers import KINDS, nvlink, read_outputs, topo
from aliquot.tools.links.survey import Gpu, Survey


def machines_of(surveys: Iterable[Survey]) -> list[Survey]:
    """A survey that contradicts every machine so far is another machine's."""
    machines: list[Survey] = []
    for survey in sorted(surveys, key=_precedence):
        for place, machine in enumerate(machines):
            if numbers := _numbers_in(machine, survey):
                machines[place] = _joined(machine, survey, numbers)
                break
        else:
            machines.append(survey)
    return machines


def _precedence(survey: Survey) -> tuple[int, int]:
    """The first of a machine's surveys gives the numbers: a live one, or else nvidia-smi's."""
    kind = survey.sources[0].kind
    return -len(survey.gpus), KINDS.index(kind) if kind in KINDS else -1


def _numbers_in(machine: Survey, survey: Survey) -> dict[int, int] | None:
    """The machine's number for each of the survey's GPUs, if it has them all."""
    kinds = {source.kind for source in machine.sources}
    if survey.sources[0].kind == topo.KIND and topo.KIND in kinds:
        return None
    for pairs in (
        _by("uuid", machine, survey),
        _by("bus_id", machine, survey),
        _by("index", machine, survey) if survey.sources[0].kind == nvlink.KIND else [],
        _in_bus_order(machine, survey),
    ):
        if len({known.index for _, known in pairs}) == len(survey.gpus):
            agree = all(_may_be(gpu, known) for gpu, known in pairs)
            return {gpu.index: known.index for gpu, known in pairs} if agree else None
    return None


def _by(key: str, machine: Survey, survey: Survey) -> list[tuple[Gpu, Gpu]]:
    known = {getattr(gpu, key): gpu for gpu in machine.gpus if getattr(gpu, key) != ""}
    return [(gpu, known[getattr(gpu, key)]) for gpu in survey.gpus if getattr(gpu, key) in known]


def _in_bus_order(machine: Survey, survey: Survey) -> list[tuple[Gpu, Gpu]]:
    """NVML numbers cards in that order."""
    if len(survey.gpus) != len(machine.gpus):
        return []
    if all(gpu.bus_id for gpu in survey.gpus):
        ours, theirs = (sorted(each.gpus, key=lambda gpu: gpu.bus_id) for each in (survey, machine))
        return list(zip(ours, theirs, strict=True))
    return list(zip(survey.gpus, machine.gpus, strict=True))


def _may_be(one: Gpu, other: Gpu) -> bool:
    if one.uuid and other.uuid:
        return one.uuid == other.uuid
    shorter, longer = sorted((one.model, other.model), key=len)
    return shorter in longer  # only some drivers put NVIDIA before a model


def _joined(machine: Survey, survey: Survey, numbers: dict[int, int]) -> Survey:
    more = {numbers[gpu.index]: gpu for gpu in survey.gpus}
    renumbered = (
        structs.replace(matrix, gpus=tuple(numbers.get(index, index) for index in matrix.gpus))
        for matrix in survey.matrices
    )
    return Survey(
        gpus=tuple(_filled_in(gpu, more.get(gpu.index, gpu)) for gpu in machine.gpus),
        sources=machine.sources + survey.sources,
        matrices=(*machine.matrices, *renumbered),
        notes=machine.notes + survey.notes,
        doubts=machine.doubts + survey.doubts,
        failures=machine.failures + survey.failures,
    )


def _filled_in(gpu: Gpu, more: Gpu) -> Gpu:
    blank = structs.asdict(Gpu(index=-1))
    missing = {key: getattr(more, key) for key in blank if getattr(gpu, key) == blank[key]}
    return structs.replace(gpu, **missing | {"paths": gpu.paths | more.paths})


def machines_measured(measured: Mapping[str, Any]) -> list[Survey]:
    """Our own survey, with what NVIDIA's tools printed beside it."""
    own, others = msgspec.convert(measured["survey"], Survey), []
    for tool, text in measured["outputs"].items():
        try:
            others += read_outputs(tool, text)
        except BadInputError:
            doubt = f"The output of {tool} could not be read, and is left out."
            own = structs.replace(own, doubts=(*own.doubts, doubt))
    return machines_of([own, *others])
