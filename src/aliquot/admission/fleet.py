"""The checks of a Request that depend on which cards the cluster has."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from msgspec import structs

from aliquot.admission import choice
from aliquot.admission.forms.form import Limits
from aliquot.model.assignment import Slice
from aliquot.model.cards import conditions, slice_of
from aliquot.model.chips import why_too_small
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.grant import CONTEXT_MIB
from aliquot.model.inventory import Gpu
from aliquot.model.keys import MEMORY
from aliquot.model.podspec import Pod
from aliquot.model.pools import inventory_of
from aliquot.model.request import Ask, Choice, ContainerRequest, Request, is_whole_model

# One card of each kind, since a cluster may have thousands of cards.
Fleet = Callable[[], Iterable[Gpu]]

_MOST_REMEMBERED = 32


def with_pools(fleet: Fleet, config: Config) -> Fleet:
    """Also the cards that an autoscaler may add. Their models are in the config's spelling."""
    return lambda: (*fleet(), *(inventory_of(pool).gpus[0] for pool in config.pools))


def candidate_slices(
    wanted: ContainerRequest, accepted: Choice, kinds: Iterable[Gpu]
) -> Iterator[Slice]:
    """What one of its cards or replicas would be, on each kind of card that it may get."""
    wishes = list(conditions(wanted.ask, accepted.of_kinds()))
    cards = (gpu for gpu in kinds if all(wish.holds(gpu) for wish in wishes))
    return filter(None, (slice_of(wanted, gpu) for gpu in cards))


def refuse_too_many_slices(pod: Pod, request: Request, fleet: Fleet) -> None:
    """NVIDIA's plugin says this only on the node, where the pod then fails for good."""
    for wanted in request.containers:
        ask = wanted.ask
        if not ask.offer or ask.gpus == 1:
            continue
        offering = [gpu for gpu in fleet() if gpu.offer.resource == ask.offer]
        if offering and all(gpu.offer.only_one for gpu in offering):
            raise RefusedError(
                Limits(pod, pod.member(wanted.name)).path(ask.offer),
                f"asks for {ask.gpus} slices, but every node that offers this name gives a "
                f"container only one (failRequestsGreaterThanOne); write 1, or in its place ask "
                f"for {MEMORY}: {min(ask.gpus * gpu.share_mib for gpu in offering)}Mi",
            )


def with_whole_models(request: Request, fleet: Fleet) -> Request:
    """Only the cluster's cards can show that `RTX 3090` is a model beside `RTX 3090 Ti`."""
    if not (names := request.choice.models + request.choice.not_models):
        return request
    models = {gpu.model for gpu in fleet()}
    whole = tuple(name for name in names if any(is_whole_model(name, model) for model in models))
    return structs.replace(request, choice=structs.replace(request.choice, whole_models=whole))


def ambiguous_models(request: Request, fleet: Fleet) -> Iterator[str]:
    lists = {choice.MODELS: request.choice.models, choice.NOT_MODELS: request.choice.not_models}
    models = sorted({gpu.model for gpu in fleet()}) if any(lists.values()) else []
    for key, names in lists.items():
        for name in names:
            matches = [model for model in models if request.choice.names(name, model)]
            if len(matches) > 1:
                yield (
                    f"{key}: {name} matches several models: {', '.join(matches)}; "
                    "for one of them, write its whole name"
                )


def slices_too_small(request: Request, fleet: Fleet) -> tuple[str, ...]:
    """For each container, the card with the largest context among those that it may get."""
    return _too_small(request, tuple(fleet()))


@lru_cache(_MOST_REMEMBERED)
def _too_small(request: Request, kinds: tuple[Gpu, ...]) -> tuple[str, ...]:
    warnings = []
    accepted = request.choice.of_kinds()
    for wanted in (each for each in request.containers if each.enforced and not each.schedule_only):
        ask, wishes = wanted.ask, list(conditions(wanted.ask, accepted))
        cards = [gpu for gpu in kinds if all(wish.holds(gpu) for wish in wishes)]
        sizes = [
            (gpu.context_mib, gpu.model, piece.memory_mib)
            for gpu in cards
            if (piece := slice_of(wanted, gpu, _most_replicas(ask, gpu))) and piece.needs_limiter
        ]
        if not cards and ask.memory_mib and ask.takes_card != "always":
            sizes = [(CONTEXT_MIB, "", ask.memory_mib)]
        for context_mib, model, memory_mib in sorted(sizes, reverse=True):
            card = f"{model} (one of the cards that it may get)" if len(sizes) > 1 else model
            if problem := why_too_small(memory_mib, context_mib, card):
                warnings.append(f"container {wanted.name}: {problem}")
                break
    return tuple(warnings)


def _most_replicas(ask: Ask, gpu: Gpu) -> int:
    return min(ask.gpus, gpu.offer.replicas) if ask.offer else 1
