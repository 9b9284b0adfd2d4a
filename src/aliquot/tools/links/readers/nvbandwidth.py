"""nvbandwidth, as text and as JSON."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import field, structs

from aliquot.tools.links.readers.grids import Rows, cell, read_grid, survey_of
from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Matrix, Role, Survey, bus_id

TEXT_KIND, JSON_KIND = "nvbandwidth (text)", "nvbandwidth -j (JSON)"

_BANNER = "nvbandwidth Version"
_HEX = "([0-9a-fA-F]{1,8})"
# From 0.8, the JSON has the host's name after each device.
_DEVICE = re.compile(rf"(\d{{1,4}}): (.+?)(?: \({_HEX}:{_HEX}:{_HEX}(?:\.\d)?\).*)?")
_RUNNING = re.compile(r"Running (?:benchmark |testcase )?(\w+)\.?")
_TITLE = re.compile(r"(?:memcpy|multicast|memory latency|Device to Device) .*\((?:GB/s|ns)\)")
_JSON_START = re.compile(r'\{\s*"nvbandwidth"\s*:')
# By the start of a test's name, or of its title where a paste has lost the name.
_ROLES: dict[Role, tuple[str, ...]] = {
    "host-to-device": ("host_to_device_memcpy", "memcpy CE CPU(row) -> GPU"),
    "device-to-host": ("device_to_host_memcpy", "memcpy CE CPU(row) <- GPU"),
    "peer": ("device_to_device_memcpy", "memcpy CE GPU(row) -> GPU", "memcpy CE GPU(row) <- GPU"),
    "peer-latency": ("device_to_device_latency",),
}


class _Test(msgspec.Struct):
    name: str
    status: str = ""
    bandwidth_description: str = ""
    bandwidth_matrix: list[list[str | float | None]] = []


class _Run(msgspec.Struct):
    testcases: list[_Test] = []
    devices: list[str] = field(default=[], name="GPU Device list")
    error: str = ""


def read_text(paste: Paste) -> Iterator[Survey]:
    for start, end in paste.runs(_BANNER):
        matrices: list[Matrix] = []
        devices, errors, waived, name = [], [], 0, ""
        for place, line in paste.filled(start, end):
            if line.startswith("Device ") and not (matrices or name):
                devices.append(line.removeprefix("Device "))
            if running := _RUNNING.fullmatch(line):
                name = running[1]
            elif _TITLE.fullmatch(line):
                matrices.append(_matrix(name or line, line, *read_grid(paste, place)))
            elif line.startswith(("Waived:", "Waiving ")):
                waived += 1
            elif line.startswith(("Error:", "ERROR:", "[CUDA_ERROR")):
                errors.append(f"{name}: {line}" if name else line)
        if matrices or (start < end and _BANNER in paste.lines[start]):
            # The text does not name what it waives. Those are the tests that need a peer.
            survey = _survey(devices, matrices, errors, waived, peers_waived=waived > 0)
            yield _with_gpus(paste, start, survey)


def read_json(paste: Paste) -> Iterator[Survey]:
    for found in _JSON_START.finditer(paste.text):
        start = paste.place_of(found.start())
        try:
            document, _ = json.JSONDecoder().raw_decode(paste.text, found.start())
            run = msgspec.convert(document["nvbandwidth"], _Run)
            matrices = [_matrix_of_test(test) for test in run.testcases if test.bandwidth_matrix]
        except json.JSONDecodeError as error:
            problem = "the JSON is cut short or damaged here"
            if paste.text.startswith(("//", "/*"), error.pos):
                problem = "JSON has no // or /* */ comments"
            raise paste.damaged(error.lineno - 1, problem) from error
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise paste.damaged(start, f"this is not nvbandwidth's JSON: {error}") from error
        waived = [test.name for test in run.testcases if test.status == "Waived"]
        errors = [f"{t.name}: {t.status}" for t in run.testcases if t.status.lower() == "error"]
        errors += [run.error] if run.error else []
        peers_waived = any(name.startswith("device_to_device") for name in waived)
        survey = _survey(run.devices, matrices, errors, len(waived), peers_waived)
        yield _with_gpus(paste, start, survey)


def _matrix_of_test(test: _Test) -> Matrix:
    rows = tuple(
        tuple(None if value is None else cell(str(value)) for value in row)
        for row in test.bandwidth_matrix
    )
    if len(set(map(len, rows))) > 1:
        raise ValueError(f"the rows of {test.name} differ in length")
    return _matrix(test.name, test.bandwidth_description, tuple(range(len(rows[0]))), rows)


def _matrix(name: str, title: str, gpus: tuple[int, ...], rows: Rows) -> Matrix:
    part = re.search(r" (?:Read\d|Write\d|Total)\b", title) if name != title else None
    between_gpus = "GPU(row)" in title or name.startswith("device_to_device")
    if between_gpus:  # old releases write 0.00 where there is no peer access
        rows = tuple(tuple(value or None for value in row) for row in rows)
    return Matrix(
        name=name + (part[0] if part else ""),
        unit="ns" if "latency" in f"{name} {title}".lower() else "GB/s",
        gpus=gpus,
        rows=rows,
        between_gpus=between_gpus,
        role=next((role for role, starts in _ROLES.items() if name.startswith(starts)), None),
    )


def _survey(
    devices: Sequence[str],
    matrices: Sequence[Matrix],
    errors: Sequence[str],
    waived: int,
    peers_waived: bool,
) -> Survey:
    gpus = [
        Gpu(index=int(d[1]), model=d[2], bus_id=bus_id(d[3], d[4], d[5]) if d[3] else "")
        for d in filter(None, map(_DEVICE.fullmatch, devices))
    ]
    # Copies by kernels are slower than the link, so they count only where there are no others.
    by_engines = {matrix.role for matrix in matrices if not matrix.name.endswith("_sm")}
    matrices = [
        structs.replace(m, role=None) if m.name.endswith("_sm") and m.role in by_engines else m
        for m in matrices
    ]
    return survey_of(
        gpus,
        [*matrices, *_access(matrices, gpus, peers_waived)],
        notes=[f"nvbandwidth waived {waived} of its tests."] if waived else [],
        doubts=[f"nvbandwidth reported an error: {error}" for error in errors],
    )


def _access(matrices: Sequence[Matrix], gpus: list[Gpu], peers_waived: bool) -> Iterator[Matrix]:
    """nvbandwidth measures a pair only if it has peer access, and waives a test with no pair."""
    if measured := next((matrix for matrix in matrices if matrix.role == "peer"), None):
        indexes = measured.gpus
        rows = tuple(tuple(float(bool(value)) for value in row) for row in measured.rows)
    elif peers_waived and len(gpus) > 1 and not any(matrix.between_gpus for matrix in matrices):
        indexes = tuple(gpu.index for gpu in gpus)
        rows = ((0.0,) * len(gpus),) * len(gpus)
    else:
        return
    yield Matrix(
        name="peer access", unit="", gpus=indexes, rows=rows, between_gpus=True, role="peer-access"
    )


def _with_gpus(paste: Paste, start: int, survey: Survey) -> Survey:
    if not survey.gpus:
        problem = "; ".join(survey.doubts) or "nvbandwidth names no GPU and has no figures"
        raise paste.damaged(start, problem)
    return survey
