"""The program that `demo` runs in each slice: `python -m aliquot.local.tenant MIB...`.

It grows to the size given for each of its GPUs, or until it is refused. It then prints one line
of JSON, and keeps its memory until its standard input closes.
"""

import json
import os
import sys

from aliquot.gpu import cuda
from aliquot.gpu.observer import Observer
from aliquot.model.quantity import MIB


def own_mib(device: cuda.Device) -> int:
    return Observer().figures(device.uuid).get(os.getpid(), 0)


def grow(device: cuda.Device, target_mib: int) -> bool:
    """Returns whether it was refused. It then takes what it still can, in smaller pieces."""
    try:
        device.make_current()
    except cuda.GpuOutOfMemoryError:
        return True
    missing_mib = target_mib - own_mib(device)
    piece_mib, refused = 1 << 20, False
    while piece_mib >= 2:
        try:
            while missing_mib >= piece_mib:
                cuda.allocate(piece_mib * MIB)
                missing_mib -= piece_mib
        except cuda.GpuOutOfMemoryError:
            refused = True
        piece_mib //= 2
    return refused


def main() -> None:
    outcomes = []
    for device, target in zip(cuda.devices(), sys.argv[1:], strict=True):
        refused = grow(device, int(target))
        allocated = own_mib(device)
        outcomes.append([device.total_bytes // MIB, allocated, refused])
    print(json.dumps(outcomes), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
