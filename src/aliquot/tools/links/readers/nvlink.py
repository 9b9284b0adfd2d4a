"""`nvidia-smi nvlink -s`."""

import re
from collections.abc import Iterator

from aliquot.tools.links.readers.paste import Paste
from aliquot.tools.links.survey import Gpu, Survey

KIND = "nvidia-smi nvlink -s"

_GPU = re.compile(r"GPU (\d{1,4}): (.+?)(?: \(UUID: ([^)]*)\))?")
_LINK = re.compile(r"Link \d+: (?:(\d{1,6}(?:\.\d+)?) ?GB/s|<?inactive>?|&lt;inactive&gt;)", re.I)
_ALL_INACTIVE = re.compile("all links are inactive", re.I)
_NONE = re.compile("does not have or support nvlink", re.I)
_UUID = re.compile(r"GPU-[0-9a-zA-Z-]+")


def read(paste: Paste) -> Iterator[Survey]:
    """`nvidia-smi -L` and other options of `nvlink` head their parts alike, and are passed over."""
    gpus: dict[int, Gpu] = {}
    for place, line in paste.filled():
        if (head := _GPU.fullmatch(line)) and (links := _links(paste, place)) is not None:
            index, uuid = int(head[1]), head[3] or ""
            if index in gpus:
                yield Survey(gpus=tuple(gpus.values()))
                gpus = {}
            uuid = uuid if _UUID.fullmatch(uuid) else ""  # people blank it out
            gpus[index] = Gpu(index=index, model=head[2], uuid=uuid, nvlinks=links)
    if gpus:
        yield Survey(gpus=tuple(gpus.values()))


def _links(paste: Paste, head: int) -> tuple[float, ...] | None:
    rates = []
    for place, line in paste.filled(head + 1):
        if link := _LINK.fullmatch(line):
            rates.append(float(link[1] or 0))
        elif rates and line.startswith("Link "):
            raise paste.unreadable(place, "a link's rate, or <inactive>")
        elif not rates and _ALL_INACTIVE.search(line):
            return (0.0,)
        elif not rates and _NONE.search(line):
            return ()
        elif line.strip("[.…]"):
            break
    return tuple(rates) or None
