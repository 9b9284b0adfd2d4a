"""Volcano's vGPU keys, which follow HAMi's rules."""

from aliquot.admission.forms.form import Form, Limits, parse_gpu_count
from aliquot.admission.forms.hami import PerCardKeys
from aliquot.model import keys
from aliquot.model.request import Ask

KEYS = PerCardKeys(
    keys.VOLCANO_GPUS, keys.VOLCANO_MEMORY, keys.VOLCANO_MEMORY_PERCENT, keys.VOLCANO_COMPUTE
)


def _read(limits: Limits) -> Ask | None:
    cards = limits.read(KEYS.cards, parse_gpu_count)
    return KEYS.read(limits) or (Ask(gpus=cards) if cards else None)


VOLCANO = Form("volcano", tuple(KEYS), _read)
