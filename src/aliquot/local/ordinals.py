"""Names a card by its number in CUDA_VISIBLE_DEVICES, since vLLM cannot parse a UUID there."""

import os
import sys
from contextlib import suppress

from aliquot.gpu.nvml import GIVE_UP_SECONDS, Card, Driver
from aliquot.model.grant import uuid_bytes

_BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # which is NVML's order
_LIST_CARDS = """
import ctypes
cuda, count, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(16)
if not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))):
    for device in range(count.value):
        print("-" if cuda.cuDeviceGetUuid(uuid, device) else uuid.raw.hex())
"""


def showing_by_number(card: Card, driver: Driver) -> dict[str, str]:
    """Empty if CUDA has no number for the card."""
    # CUDA leaves out what it cannot use, and a client of MPS sees only its daemon's cards.
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY") or "/tmp/nvidia-mps"
    is_plain = not (driver.unreadable or any(each.in_mig_mode for each in driver.cards))
    number = card.number if is_plain and not os.path.exists(f"{pipes}/control") else _ask_cuda(card)
    return {} if number is None else _BY_BUS | {"CUDA_VISIBLE_DEVICES": str(number)}


def _ask_cuda(card: Card) -> int | None:
    """In a child, because a process that has started CUDA cannot fork one that uses it."""
    import subprocess  # Few machines need it, and `run` must start quickly.

    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"} | _BY_BUS
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):
        command = [sys.executable, "-IS", "-c", _LIST_CARDS]
        listed = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=GIVE_UP_SECONDS
        )
        return listed.stdout.split().index(uuid_bytes(card.uuid).hex())
    return None
