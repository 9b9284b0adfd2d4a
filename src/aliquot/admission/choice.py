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
_EXCLUSIVE = "mutex"
# The last two ask for cards that are near each other, which every policy of ours prefers.
_CARD_POLICIES = (*_POLICIES, _EXCLUSIVE, "topology-aware", "numa")


def read_choice(pod: Pod) -> Choice:
    if not pod.metadata.annotations:
        return Choice()
    modes = [set(_words(pod, key, ("mig", "hami-core"))) for key in MODES]
    return Choice(
        models=_list(pod, MODELS),
        not_models=_list(pod, NOT_MODELS),
        uuids=_list(pod, UUIDS),
        not_uuids=_list(pod, NOT_UUIDS),
        one_numa_node=any(
            w in _TRUE for w in _words(pod, NUMA, _TRUE + _FALSE, "'true' or 'false'")
        ),
        mig={"mig"} in modes,
        node_policy=_first_policy(_words(pod, NODE_POLICY, (*_POLICIES,))),
        card_policy=_first_policy(_words(pod, CARD_POLICY, _CARD_POLICIES)),
    )


def wants_cards_to_itself(pod: Pod) -> bool:
    return _EXCLUSIVE in _words(pod, CARD_POLICY, _CARD_POLICIES)


def _first_policy(words: list[str]) -> Literal["binpack", "spread"] | None:
    return next((_POLICIES[word] for word in words if word in _POLICIES), None)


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


def _words(pod: Pod, key: str, served: tuple[str, ...], fix: str = "") -> list[str]:
    words = [word.lower() for word in _list(pod, key)]
    for word in (word for word in words if word not in served):
        fix = fix or f"{', '.join(served[:-1])} or {served[-1]}"
        raise RefusedError(
            annotation_path(key), f"aliquot does not serve {word[:40]!r}; write {fix}, or remove it"
        )
    return words
