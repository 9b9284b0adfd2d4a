"""Warns of annotations that are plainly meant for a GPU and do nothing."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from aliquot.admission import choice
from aliquot.admission.bypass import how_to_ask
from aliquot.admission.forms import is_known_key, known_forms
from aliquot.admission.forms.kai import OWN_ENDINGS, OWN_PREFIX
from aliquot.admission.kinds import POD, Kind
from aliquot.admission.spelling import LONGEST_KEY, nearest
from aliquot.model.config import Config
from aliquot.model.errors import dotted
from aliquot.model.names import DEFAULTED_ANNOTATIONS
from aliquot.model.podspec import Pod, field_at

# A known name under any prefix and with any punctuation. The API server runs this too, in RE2.
MEANT_FOR_A_GPU = (
    "(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)"
    "|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy"
    "|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu"
    "|grow[._-]?to$|(reclaim|park)[._-]?after$)"
)
_FOR_ANY_FORM = (*choice.ANNOTATIONS, *DEFAULTED_ANNOTATIONS)
_MOST_WARNINGS = 8


def is_meant_for_a_gpu(key: str) -> bool:
    return bool(re.search(MEANT_FOR_A_GPU, key[:LONGEST_KEY]))


def known_annotations(config: Config) -> list[str]:
    """Without those whose key names a container."""
    return [*(key for form in known_forms(config) for key in form.annotations), *_FOR_ANY_FORM]


def is_known_annotation(key: str, config: Config) -> bool:
    return key in _FOR_ANY_FORM or any(f.owns_annotation(key) for f in known_forms(config))


def idle_annotations(kind: Kind, manifest: dict[str, Any], pod: Pod, config: Config) -> list[str]:
    return list(islice(_idle(kind, manifest, pod, config), _MOST_WARNINGS))


def _idle(kind: Kind, manifest: dict[str, Any], pod: Pod, config: Config) -> Iterator[str]:
    own = pod.metadata.annotations
    for key in filter(is_meant_for_a_gpu, own):
        if not is_known_annotation(key, config):
            yield f"annotation {key[:LONGEST_KEY]} has no effect; {_fix(key, config)}"
    outer = None if kind is POD else field_at(manifest, ("metadata", "annotations"))
    for key in filter(is_meant_for_a_gpu, outer if isinstance(outer, dict) else ()):
        if key not in own and is_known_annotation(key, config):
            home = dotted((*kind.pod_path, "metadata", "annotations"))
            yield f"the {kind.name}'s annotation {key} is passed over here; put it under {home}"


def _fix(key: str, config: Config) -> str:
    if any(key in form.labels for form in known_forms(config)):
        return "put it under metadata.labels"
    if is_known_key(key, config):
        return "put it under a container's resources.limits"
    if key.rpartition("/")[2].startswith("container."):
        return f"aliquot reads only {OWN_PREFIX}NAME.{{{','.join(OWN_ENDINGS)}}}"
    near = nearest(key, known_annotations(config), _letters)
    return f"did you mean {near}?" if near else f"for a slice, {how_to_ask()}"


def _letters(key: str) -> str:
    return re.sub("[^a-z]", "", key.rpartition("/")[2].lower())
