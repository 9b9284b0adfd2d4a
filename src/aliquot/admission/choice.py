"""HAMi's annotations that choose cards. They apply to a pod in any form."""

from typing import Literal

from aliquot.model.bounds import MOST_MODELS, MOST_UUIDS, why_too_long
from aliquot.model.errors import RefusedError
from aliquot.model.podspec import Pod, annotation_path
from aliquot.model.request import Choice

MODELS = "nvidia.com/use-gputype"
NOT_MODELS = "nvidia.com/nouse-gputype"
UUIDS = "nvidia.com/use-gpuuuid"
NOT_UUIDS = "nvidia.com/nouse-gpuuuid"
NUMA = "nvidia.com/numa-bind"
MODES = ("nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode")
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"

ANNOTATIONS = (MODELS, NOT_MODELS, UUIDS, NOT_UUIDS, NUMA, *MODES, NODE_POLICY, CARD_POLICY)

_TRUE, _FALSE = ("true", "t", "1"), ("false", "f", "0")
_POLICIES: dict[str, Literal["binpack", "spread"]] = {"binpack": "binpack", "spread": "spread"}


def read_choice(pod: Pod) -> Choice:
    modes = [_word(pod, key, ("mig", "hami-core"), "mig or hami-core") for key in MODES]
    return Choice(
        models=_list(pod, MODELS),
        not_models=_list(pod, NOT_MODELS),
        uuids=_list(pod, UUIDS),
        not_uuids=_list(pod, NOT_UUIDS),
        one_numa_node=_word(pod, NUMA, _TRUE + _FALSE, "'true' or 'false'") in _TRUE,
        mig="mig" in modes,
        node_policy=_POLICIES.get(_word(pod, NODE_POLICY, (*_POLICIES,), "binpack or spread")),
        card_policy=_POLICIES.get(_word(pod, CARD_POLICY, (*_POLICIES,), "binpack or spread")),
    )


def refuse_long_lists(choice: Choice) -> None:
    for key, names, most, what in (
        (MODELS, choice.models, MOST_MODELS, "models"),
        (NOT_MODELS, choice.not_models, MOST_MODELS, "models"),
        (UUIDS, choice.uuids, MOST_UUIDS, "UUIDs"),
        (NOT_UUIDS, choice.not_uuids, MOST_UUIDS, "UUIDs"),
    ):
        if problem := why_too_long(names, most, what):
            raise RefusedError(annotation_path(key), problem)


def _list(pod: Pod, key: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, pod.metadata.annotations.get(key, "").split(","))))


def _word(pod: Pod, key: str, served: tuple[str, ...], fix: str) -> str:
    word = pod.metadata.annotations.get(key, "").strip().lower()
    if word and word not in served:
        raise RefusedError(
            annotation_path(key), f"aliquot does not serve {word[:40]!r}; write {fix}, or remove it"
        )
    return word
