"""p2pBandwidthLatencyTest, of the CUDA samples."""

import re
from collections.abc import Iterator

from aliquot.tools.links.readers.grids import read_grid, survey_of
from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Matrix, Role, Survey, bus_id

KIND = "p2pBandwidthLatencyTest"

_BANNER = "[P2P (Peer-to-Peer) GPU Bandwidth Latency Test]"
_HEX = "([0-9a-fA-F]{1,8})"
_DEVICE = re.compile(
    rf"Device: (\d{{1,4}}), (.+), pciBusID: ?{_HEX}, pciDeviceID: ?{_HEX}, pciDomainID: ?{_HEX}"
)
_ACCESS = re.compile(r"Device=(\d{1,4}) (CAN|CANNOT) Access Peer Device=(\d{1,4})")
_CONNECTIVITY = "P2P Connectivity Matrix"
_TITLE = re.compile(r"((?:\w+directional )?P2P=\w+ .*Matrix) \((GB/s|us)\)")
_ROLES: dict[str, Role] = {
    "Unidirectional P2P=Enabled Bandwidth": "peer",
    "P2P=Enabled Latency": "peer-latency",
    _CONNECTIVITY: "peer-access",
}


def read(paste: Paste) -> Iterator[Survey]:
    for start, end in paste.runs(_BANNER):
        gpus, matrices, access = [], [], {}
        for place, line in paste.filled(start, end):
            if device := _DEVICE.fullmatch(line):
                address = bus_id(device[5], device[3], device[4])
                gpus.append(Gpu(index=int(device[1]), model=device[2], bus_id=address))
            elif pair := _ACCESS.fullmatch(line):
                access[int(pair[1]), int(pair[3])] = float(pair[2] == "CAN")
            elif line == _CONNECTIVITY:
                matrices.append(_matrix(paste, place, line, ""))
            elif title := _TITLE.fullmatch(line):
                matrices.append(_matrix(paste, place, title[1], title[2]))
        if access and not any(matrix.role == "peer-access" for matrix in matrices):
            matrices.insert(0, _connectivity(access))
        if gpus or matrices:
            is_whole = any(matrix.role == "peer" for matrix in matrices)
            cut = f"The output of {KIND} has no one-way bandwidth with P2P enabled."
            yield survey_of(gpus, matrices, doubts=() if is_whole else (cut,))


def _matrix(paste: Paste, place: int, name: str, unit: str) -> Matrix:
    """Under a latency's title this is the GPU's table. The CPU's times only the call."""
    gpus, rows = read_grid(paste, place)
    role = next((role for start, role in _ROLES.items() if name.startswith(start)), None)
    return Matrix(name=name, unit=unit, gpus=gpus, rows=rows, between_gpus=True, role=role)


def _connectivity(access: dict[tuple[int, int], float]) -> Matrix:
    """Old releases print only a line for each pair."""
    gpus = tuple(sorted({index for pair in access for index in pair}))
    rows = tuple(tuple(access.get((row, column)) for column in gpus) for row in gpus)
    return Matrix(
        name=_CONNECTIVITY, unit="", gpus=gpus, rows=rows, between_gpus=True, role="peer-access"
    )
