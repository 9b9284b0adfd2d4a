"""The names that NVIDIA's device plugin advertises. Each node's config says what they mean."""

from aliquot.admission.forms import hami
from aliquot.admission.forms.form import Form, Limits
from aliquot.admission.forms.fraction import parse_gpus
from aliquot.model.errors import BadInputError, RefusedError
from aliquot.model.keys import MEMORY, MIG_PREFIX, NVIDIA_GPU, SHARED_SUFFIX, is_offer
from aliquot.model.quantity import LARGEST_SLICE_MIB, parse_count, parse_quantity
from aliquot.model.request import MOST_REPLICAS, Ask


def _parse_count(value: object) -> int:
    if (
        str(value).isdigit()
        and MOST_REPLICAS < (count := parse_quantity(value)) <= LARGEST_SLICE_MIB
    ):
        raise BadInputError(
            f"{count} is not a number of GPUs or slices; write a whole number up to "
            f"{MOST_REPLICAS}, or if it counts MiB, ask for {MEMORY}: {count}Mi in its place"
        )
    return parse_count(value, "a number of GPUs or slices", MOST_REPLICAS)


def _parse_unless_fraction(value: object) -> int:
    return 0 if parse_gpus(value) < 1 else _parse_count(value)


def _read(limits: Limits) -> Ask | None:
    asks = []
    for key in filter(is_offer, limits.member.container.resource_names):
        count = limits.read(key, _parse_unless_fraction if key == NVIDIA_GPU else _parse_count)
        # Beside HAMi's sizes, this key only counts their cards.
        if count and not (key == NVIDIA_GPU and hami.HAMI.read(limits)):
            asks.append(Ask(gpus=count, offer=key))
    if len(asks) > 1:
        raise RefusedError(
            limits.path(asks[1].offer),
            f"asks for {asks[1]}, but the same container also asks for {asks[0]}; keep one",
        )
    return asks[0] if asks else None


OFFERS = Form("offer", (NVIDIA_GPU, NVIDIA_GPU + SHARED_SUFFIX), _read, prefix=MIG_PREFIX)
