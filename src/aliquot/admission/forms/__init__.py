"""The table of request forms. The webhook's match conditions are generated from it."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec import structs

from aliquot.admission.forms import aliyun
from aliquot.admission.forms.claim import CLAIM
from aliquot.admission.forms.form import Form, Limits
from aliquot.admission.forms.fraction import FRACTION
from aliquot.admission.forms.hami import HAMI
from aliquot.admission.forms.huawei import HUAWEI
from aliquot.admission.forms.kai import KAI
from aliquot.admission.forms.native import NATIVE
from aliquot.admission.forms.offers import OFFERS
from aliquot.admission.forms.volcano import VOLCANO
from aliquot.model.config import Config
from aliquot.model.errors import FieldPath
from aliquot.model.keys import FAMILIES, WRITTEN_BY_US
from aliquot.model.names import SEAT
from aliquot.model.podspec import Container, Pod
from aliquot.model.request import ContainerRequest

NVIDIA_FORMS = (FRACTION, HAMI, OFFERS)

# Other makers' accelerators, and other products' ways to share NVIDIA's.
FOREIGN_PREFIXES = (
    "amd.com/gpu",
    "gpu.intel.com/",
    "habana.ai/",
    "huawei.com/Ascend",
    "cambricon.com/",
    "hygon.com/",
    "iluvatar.ai/",
    "mthreads.com/",
    "metax-tech.com/",
    "enflame.com/",
    "nvidia.com/vgpu",
    "nvidia.com/GPU",
    "koordinator.sh/gpu",
    "tencent.com/vcuda",
    "tke.cloud.tencent.com/qgpu",
)


def known_forms(config: Config) -> tuple[Form, ...]:
    return NATIVE, *NVIDIA_FORMS, aliyun.BY_UNIT[config.aliyun_memory_unit], HUAWEI, VOLCANO, KAI


@cache
def served_forms(config: Config) -> tuple[Form, ...]:
    left_alone = NVIDIA_FORMS if config.nvidia_gpu == "ignore" else ()
    return tuple(form for form in known_forms(config) if form not in left_alone)


def known_keys(config: Config) -> list[str]:
    return list(dict.fromkeys(key for form in known_forms(config) for key in form.keys))


@cache
def _owned(config: Config) -> tuple[frozenset[str], tuple[str, ...]]:
    return frozenset(known_keys(config)), tuple(f.prefix for f in known_forms(config) if f.prefix)


def is_known_key(key: str, config: Config) -> bool:
    keys, prefixes = _owned(config)
    return key in keys or key.startswith(prefixes)


def is_gpu_key(key: str, config: Config) -> bool:
    return key in WRITTEN_BY_US or is_known_key(key, config)


def gpu_keys_of(container: Container, config: Config) -> dict[str, Any]:
    """With their amounts."""
    amounts = container.resources.requests | container.resources.limits
    return {key: amounts[key] for key in amounts if is_gpu_key(key, config)}


def with_gpu_keys(pod: Pod, amounts: Mapping[str, Mapping[str, Any]], config: Config) -> Pod:
    """Each container that is named has these in place of its own."""

    def changed(container: Container) -> Container:
        if container.name not in amounts:
            return container
        limits, requests = (
            {key: part[key] for key in part if not is_gpu_key(key, config)}
            for part in (container.resources.limits, container.resources.requests)
        )
        limits |= amounts[container.name]
        resources = structs.replace(container.resources, limits=limits, requests=requests)
        return structs.replace(container, resources=resources)

    spec = structs.replace(
        pod.spec,
        containers=list(map(changed, pod.spec.containers)),
        init_containers=list(map(changed, pod.spec.init_containers)),
    )
    return Pod(metadata=pod.metadata, spec=spec)


def path_of(wanted: ContainerRequest, pod: Pod, config: Config) -> FieldPath:
    form = next(form for form in (CLAIM, *known_forms(config)) if form.name == wanted.form)
    return form.path_in(Limits(pod, pod.member(wanted.name)))


def is_unserved_gpu_key(key: str, config: Config) -> bool:
    is_for_gpus = key.startswith(FAMILIES) or key.startswith(FOREIGN_PREFIXES)
    return is_for_gpus and key != SEAT and not is_known_key(key, config)
