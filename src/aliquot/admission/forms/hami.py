"""HAMi's keys: a count of cards, and memory and compute for each card."""

from typing import NamedTuple

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count, parse_percent
from aliquot.admission.forms.fraction import parse_gpus
from aliquot.model import keys
from aliquot.model.errors import BadInputError
from aliquot.model.quantity import MIB, checked_slice_mib, parse_quantity, tidy_size
from aliquot.model.request import MILLION, Ask


def _parse_memory(value: object) -> int:
    """A count of MiB, unless it has a unit such as Gi."""
    amount = parse_quantity(value, example="3000")
    if str(value).strip().endswith("i") and amount >= MIB:
        amount /= MIB
    elif str(value).strip().endswith(("M", "G")):
        raise BadInputError(f"{value} is a count of MiB here; write {tidy_size(str(value))}")
    if amount.denominator != 1:
        raise BadInputError(f"{value} is not a count of MiB; write a whole number, such as 3000")
    return amount.numerator and checked_slice_mib(amount.numerator, f"{amount} MiB")


def _parse_cards(value: object) -> int:
    if 0 < parse_gpus(value) < 1:
        raise BadInputError(
            "a fraction cannot stand beside a size for each card; keep one, or write 1 here"
        )
    return parse_gpu_count(value)


class PerCardKeys(NamedTuple):
    """0 leaves a key unset."""

    cards: str
    memory: str
    memory_percent: str
    compute: str

    def read(self, limits: Limits) -> Ask | None:
        memory = limits.read(self.memory, _parse_memory)
        percent = limits.read(self.memory_percent, parse_percent)
        compute = limits.read(self.compute, parse_percent) or None
        if not (memory or percent or compute):
            return None
        cards = limits.read(self.cards, _parse_cards) or 1
        if memory:
            return Ask(gpus=cards, memory_mib=memory, compute_percent=compute)
        if (percent or 100) == (compute or 100) == 100:
            return Ask(gpus=cards)
        share = (percent or 100) * MILLION // 100
        return Ask(gpus=cards, memory_millionths=share, compute_percent=compute)


KEYS = PerCardKeys(keys.NVIDIA_GPU, keys.HAMI_MEMORY, keys.HAMI_MEMORY_PERCENT, keys.HAMI_COMPUTE)
HAMI = Form("hami", (*KEYS[1:], keys.HAMI_PRIORITY), KEYS.read)
