"""Names a card by its number in CUDA_VISIBLE_DEVICES, since vLLM cannot parse a UUID there."""

import os
from contextlib import suppress

from aliquot.gpu.environment import CARDS_VARIABLE, has_mps_daemon
from aliquot.gpu.nvml import GIVE_UP_SECONDS, Card, Driver
from aliquot.model.errors import UnavailableError

_BY_BUS = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # which is NVML's order


def showing_by_number(card: Card, driver: Driver) -> dict[str, str]:
    """Empty if CUDA has no number for the card."""
    # CUDA leaves out what it cannot use, and a client of MPS sees only its daemon's cards.
    is_plain = not (driver.unreadable or any(each.in_mig_mode for each in driver.cards))
    number = card.number if is_plain and not has_mps_daemon() else _ask_cuda(card)
    return {} if number is None else _BY_BUS | {CARDS_VARIABLE: str(number)}


def _ask_cuda(card: Card) -> int | None:
    # Few machines need these, and `run` must start quickly.
    from aliquot.gpu.cuda import visible_devices
    from aliquot.host.worker import Worker

    environment = {k: v for k, v in os.environ.items() if k != CARDS_VARIABLE} | _BY_BUS
    with (
        suppress(OSError, UnavailableError),
        Worker("CUDA", GIVE_UP_SECONDS, environment) as worker,
    ):
        return worker.ask(visible_devices).get(card.uuid)
    return None
