"""The checks of a Request that depend on which cards the cluster has."""

from collections.abc import Callable, Iterable, Iterator

from aliquot.admission import choice
from aliquot.admission.forms.form import Limits
from aliquot.model.errors import RefusedError
from aliquot.model.inventory import Gpu
from aliquot.model.keys import MEMORY
from aliquot.model.podspec import Pod
from aliquot.model.request import Request, names_model

# Called only for the few requests that need it, since a cluster may have thousands of cards.
Fleet = Callable[[], Iterable[Gpu]]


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


def ambiguous_models(request: Request, fleet: Fleet) -> Iterator[str]:
    lists = {choice.MODELS: request.choice.models, choice.NOT_MODELS: request.choice.not_models}
    models = sorted({gpu.model for gpu in fleet()}) if any(lists.values()) else []
    for key, names in lists.items():
        for name in names:
            matches = [model for model in models if names_model(name, model)]
            if len(matches) > 1:
                yield f"{key}: {name} matches several models: {', '.join(matches)}"
