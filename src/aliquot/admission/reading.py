"""From a pod's containers to its Request."""

import msgspec

from aliquot.admission.forms import aliyun, all_forms, is_unserved_gpu_key, native
from aliquot.admission.forms.form import Limits
from aliquot.model.codec import decode
from aliquot.model.config import Config
from aliquot.model.errors import FormatError, RefusedError
from aliquot.model.names import PREFIX, REQUEST_ANNOTATION, SEAT
from aliquot.model.podspec import Pod
from aliquot.model.request import ContainerRequest, Request
from aliquot.model.validation import suggestion

# HAMi's ways to choose a card.
_UNSERVED_ANNOTATIONS = tuple(
    f"nvidia.com/{name}"
    for name in (
        "use-gputype",
        "nouse-gputype",
        "use-gpuuuid",
        "nouse-gpuuuid",
        "numa-bind",
        "vgpu-mode",
    )
)


def read_request(pod: Pod, config: Config) -> Request | None:
    """None if the pod asks for no GPU that we serve."""
    everyone = [Limits(pod, member) for member in pod.members()]
    wanted = [found for limits in everyone if (found := _read_container(limits, config))]
    if not wanted:
        return None
    _refuse_unserved_annotations(pod)
    names = set()
    for limits in everyone:
        _refuse_unserved_keys(limits, config)
        name = limits.member.container.name
        if name in names:
            raise RefusedError((*limits.member.path, "name"), f"{name} is used twice; rename one")
        names.add(name)
    return Request(containers=tuple(wanted))


def _read_container(limits: Limits, config: Config) -> ContainerRequest | None:
    container = limits.member.container
    for key in container.resource_names:
        if key.startswith(PREFIX) and key not in native.NATIVE.keys:
            fix = suggestion(key, native.NATIVE.keys)
            raise RefusedError(limits.path(key), f"aliquot has no such resource; {fix}")

    asks = [(form, ask) for form in all_forms(config) if (ask := form.read(limits))]
    if not asks:
        return _read_rewritten(limits) if SEAT in container.resource_names else None
    form, ask = asks[0]
    for other, other_ask in asks[1:]:
        if other_ask != ask:
            raise RefusedError(
                limits.path(other.keys[0]),
                f"asks for {other_ask}, but the same container also asks for {ask}; keep one",
            )
    return ContainerRequest(
        name=container.name,
        role=limits.member.role,
        form=form.name,
        ask=ask,
        enforced=ask.whole or not aliyun.opts_out(container),
    )


def _read_rewritten(limits: Limits) -> ContainerRequest:
    """The API server may show us a pod again after our rewrite.

    What its annotation says goes through the same rules as any request, so writing one by hand
    gains nothing.
    """
    container = limits.member.container
    try:
        earlier = decode(limits.pod.metadata.annotations.get(REQUEST_ANNOTATION, ""), Request)
    except FormatError:
        earlier = None
    for wanted in earlier.containers if earlier else ():
        if wanted.name == container.name:
            return msgspec.structs.replace(wanted, role=limits.member.role)
    raise RefusedError(
        limits.path(SEAT),
        f"only aliquot may set this; in its place, also in a copy of a running pod, ask for "
        f"{native.MEMORY} or {native.GPUS}",
    )


def _refuse_unserved_keys(limits: Limits, config: Config) -> None:
    """Passing over HAMi's `gpumem`, say, would turn a slice into a whole card."""
    for key in limits.member.container.resource_names:
        if is_unserved_gpu_key(key, config):
            raise RefusedError(
                limits.path(key),
                f"this release does not serve this key; ask for {native.MEMORY}, "
                f"{native.COMPUTE} and {native.GPUS} alone",
            )


def _refuse_unserved_annotations(pod: Pod) -> None:
    for key in _UNSERVED_ANNOTATIONS:
        if key in pod.metadata.annotations:
            raise RefusedError(
                ("metadata", "annotations", key),
                "this release cannot choose a card this way; remove it, or use a nodeSelector",
            )
