"""`nvidia.com/gpu` below 1, as on Huawei CCE: that fraction of one card's memory."""

from fractions import Fraction

from aliquot.admission.forms.form import Form, Limits
from aliquot.model.errors import BadInputError
from aliquot.model.keys import GPUS, MEMORY, NVIDIA_GPU
from aliquot.model.quantity import parse_quantity
from aliquot.model.request import Ask

# A template stores a fraction as this plus its thousandths. Under the user's own key, later
# edits and re-applies work as they do for any other field; an added key would go stale.
TEMPLATE_OFFSET = 1_000_000


def parse_gpus(value: object) -> Fraction:
    """A fraction of one GPU, or a whole number."""
    amount = parse_quantity(value, example="1 or 0.25")
    if amount > 1 and amount.denominator != 1:
        raise BadInputError(
            f"{float(amount):g} is neither a fraction of one GPU nor whole GPUs; write a value "
            f"below 1 or a whole number, or use {MEMORY} with {GPUS}"
        )
    return (amount - TEMPLATE_OFFSET) / 1000 if 0 < amount - TEMPLATE_OFFSET < 1000 else amount


def _read(limits: Limits) -> Ask | None:
    amount = limits.read(NVIDIA_GPU, parse_gpus)
    return Ask(memory_thousandths=int(amount * 1000)) if amount and amount < 1 else None


def _for_template(key: str, value: object) -> tuple[str, str] | None:
    amount = parse_quantity(value)
    if amount.denominator == 1:
        return None
    stored = str(TEMPLATE_OFFSET + int(amount * 1000))
    return stored, (
        f"{key}: {float(amount):g} is stored as {stored}, because Kubernetes allows no fraction "
        f"in a template; pods still get {float(amount):g}. {MEMORY} is stored as written"
    )


FRACTION = Form("nvidia", (NVIDIA_GPU,), _read, _for_template)
