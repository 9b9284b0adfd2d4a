"""`nvidia.com/gpu`: whole cards, or a fraction of one card's memory."""

from aliquot.admission.forms import native
from aliquot.admission.forms.form import Form, Limits, parse_gpu_count
from aliquot.model.errors import BadInputError
from aliquot.model.quantity import parse_quantity
from aliquot.model.request import Ask

KEY = "nvidia.com/gpu"

# A template stores a fraction as this plus its thousandths. Under the user's own key, later
# edits and re-applies work as they do for any other field; an added key would go stale.
TEMPLATE_OFFSET = 1_000_000


def _parse(value: object) -> Ask | None:
    amount = parse_quantity(value, example="1 or 0.25")
    if 0 < amount < 1:
        return Ask(memory_thousandths=int(amount * 1000))
    if amount.denominator != 1:
        raise BadInputError(
            f"{float(amount):g} is neither a fraction of one GPU nor whole GPUs; write a value "
            f"below 1 or a whole number, or use {native.MEMORY} with {native.GPUS}"
        )
    if 0 < amount - TEMPLATE_OFFSET < 1000:
        return Ask(memory_thousandths=int(amount - TEMPLATE_OFFSET))
    return Ask(gpus=parse_gpu_count(value)) if amount else None


def _read(limits: Limits) -> Ask | None:
    return limits.read(KEY, _parse)


def _for_template(key: str, value: object) -> tuple[str, str] | None:
    amount = parse_quantity(value)
    if amount.denominator == 1:
        return None
    stored = str(TEMPLATE_OFFSET + int(amount * 1000))
    return stored, (
        f"{KEY}: {float(amount):g} is stored as {stored}, because Kubernetes allows no fraction "
        f"in a template; pods still get {float(amount):g}. {native.MEMORY} is stored as written"
    )


NVIDIA = Form("nvidia", (KEY,), _read, _for_template)
