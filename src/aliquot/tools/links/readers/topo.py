"""`nvidia-smi topo -m`."""

import re
from collections.abc import Iterator

from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Survey

KIND = "nvidia-smi topo -m"

_HEADER = re.compile(
    r"(?:.*[$#] .*?)?\b(?P<devices>GPU\d{1,4}(?: (?!CPU |NUMA |GPU )\S+)*)"
    r"(?P<cpus> CPU Affinity)?(?P<numa> NUMA Affinity)?(?: .*)?"
)
_GPU = re.compile(r"GPU(\d{1,4})")
_PATH = re.compile(r"X|NV\d{1,3}|PIX|PXB|PHB|NODE|SYS|SOC|C2C")
_LIST = re.compile(r"\d[\d,-]*")
_OLD_NAMES = {"SOC": "SYS"}
_OF_P2P_STATUS = {"OK", "CNS", "GNS", "TNS", "NS", "DR", "U"}  # `topo -p2p` has the same frame


def read(paste: Paste) -> Iterator[Survey]:
    for place, line in paste.filled():
        header = _HEADER.fullmatch(line)
        if header and "X" not in line.split() and (rows := _gpu_rows(paste, place, header)):
            gpus = tuple(_gpu(paste, row, header) for row in rows)
            named = sum(bool(_GPU.fullmatch(name)) for name in header["devices"].split())
            cut = f"Mismatch: the topology has columns for {named} GPUs, but rows for {len(gpus)}."
            yield Survey(gpus=gpus, doubts=(cut,) if named != len(gpus) else ())


def _gpu_rows(paste: Paste, header_place: int, header: re.Match[str]) -> list[int]:
    unseen, rows = set(header["devices"].split()), []
    for place, line in paste.filled(header_place + 1):
        name, *cells = line.split()
        if _OF_P2P_STATUS.intersection(cells) and name in unseen:
            return []
        if not (name in unseen and _GPU.fullmatch(name) and cells and _PATH.fullmatch(cells[0])):
            break
        unseen.remove(name)
        rows.append(place)
    return rows


def _gpu(paste: Paste, place: int, header: re.Match[str]) -> Gpu:
    devices = header["devices"].split()
    name, *cells = paste.lines[place].split()
    paths = cells[: len(devices)]
    if len(paths) < len(devices) or not all(map(_PATH.fullmatch, paths)):
        raise paste.unreadable(place, f"a row of {len(devices)} paths, such as NV12 or PHB")
    # An affinity that the driver does not know is N/A, or else is left out.
    cpus, numa, *_ = (c if _LIST.fullmatch(c) else "" for c in [*cells[len(devices) :], "", ""])
    return Gpu(
        index=int(name.removeprefix("GPU")),
        paths={to: _OLD_NAMES.get(path, path) for to, path in zip(devices, paths, strict=True)},
        cpus=cpus,
        numa=numa if header["numa"] else None,
    )
