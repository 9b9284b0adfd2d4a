"""From a pod's containers to its Request."""

from collections.abc import Mapping

import msgspec

from aliquot.admission.choice import read_choice, refuse_long_lists, wants_cards_to_itself
from aliquot.admission.forms import NVIDIA_FORMS, is_unserved_gpu_key, known_keys, served_forms
from aliquot.admission.forms.claim import CLAIM
from aliquot.admission.forms.form import Form, Limits
from aliquot.admission.forms.fraction import FRACTION
from aliquot.admission.forms.native import NATIVE
from aliquot.admission.policy import opt_out_variable
from aliquot.admission.spelling import nearest
from aliquot.model import keys
from aliquot.model.bounds import MOST_GPU_CONTAINERS, TOO_MANY_CONTAINERS, why_too_large
from aliquot.model.codec import decode
from aliquot.model.config import Config
from aliquot.model.errors import FormatError, RefusedError
from aliquot.model.grant import MAX_GPUS
from aliquot.model.names import PREFIX, REQUEST_ANNOTATION, SEAT
from aliquot.model.podspec import Pod
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.validation import suggestion


def read_request(pod: Pod, config: Config, claimed: Mapping[str, Ask] = {}) -> Request | None:
    """None if the pod asks for no GPU that we serve. `claimed` is by container."""
    if request := read_admitted_request(pod, config, MOST_GPU_CONTAINERS, claimed):
        refuse_long_lists(request.choice)
        if problem := why_too_large(request):
            raise RefusedError(("spec", "containers"), problem)
    return request


def read_admitted_request(
    pod: Pod, config: Config, most: int | None = None, claimed: Mapping[str, Ask] = {}
) -> Request | None:
    """A pod that exists already may be of any size. For a new one, `most` bounds its containers."""
    forms, recorded = served_forms(config), _recorded(pod)
    wanted: list[ContainerRequest] = []
    for member in pod.members():
        limits = Limits(pod, member, claimed.get(member.container.name))
        if found := _read_container(limits, forms, recorded, config):
            if len(wanted) == most:
                raise RefusedError(member.path, TOO_MANY_CONTAINERS)
            wanted.append(found)
    if not wanted:
        return None
    names = set()
    for limits in (Limits(pod, member) for member in pod.members()):
        _refuse_unserved_keys(limits, config)
        name = limits.member.container.name
        if name in names:
            raise RefusedError((*limits.member.path, "name"), f"{name} is used twice; rename one")
        names.add(name)
    mounts = (mount for each in wanted for mount in pod.member(each.name).container.volume_mounts)
    own_shm = any(mount.mount_path.rstrip("/") == "/dev/shm" for mount in mounts)
    choice = msgspec.structs.replace(read_choice(pod), own_shm=own_shm)
    if choice.mig or wants_cards_to_itself(pod):
        wanted = [_taking_all(each, "MIG instances" if choice.mig else "GPUs") for each in wanted]
    return Request(containers=tuple(wanted), choice=choice)


def is_readable(limits: Limits, config: Config) -> bool:
    try:
        _read_container(limits, served_forms(config), _recorded(limits.pod), config)
    except RefusedError:
        return False
    return True


def keys_left_alone(limits: Limits, config: Config) -> list[str]:
    """What the container asks of NVIDIA's own plugin under `nvidiaGpu: ignore`."""
    if config.nvidia_gpu != "ignore":
        return []
    resources = limits.member.container.resources
    asked = (k for k, value in (resources.requests | resources.limits).items() if str(value) != "0")
    return [key for key in asked if any(form.owns(key) for form in NVIDIA_FORMS)]


def _read_container(
    limits: Limits, forms: tuple[Form, ...], recorded: dict[str, ContainerRequest], config: Config
) -> ContainerRequest | None:
    container = limits.member.container
    for key in (names := container.resource_names):
        if key.startswith(PREFIX) and key not in NATIVE.keys and key not in keys.TOTALS:
            fix = suggestion(key, NATIVE.keys)
            raise RefusedError(limits.path(key), f"aliquot has no such resource; {fix}")

    asks = [(form, ask) for form in forms if form.may_apply(names) and (ask := form.read(limits))]
    if ask := CLAIM.read(limits):  # It goes first, since only it has selectors.
        asks.insert(0, (CLAIM, ask))
    if SEAT in names and not any(form.keys for form, _ in asks):
        return _read_rewritten(limits, recorded)
    if not asks:
        return None
    form, ask = _agreed(asks, limits)
    schedule_only = form is FRACTION and config.nvidia_gpu == "schedule-only"
    is_slice = ask.is_sized or ask.offer.endswith(keys.SHARED_SUFFIX)
    return ContainerRequest(
        name=container.name,
        role=limits.member.role,
        form=form.name,
        ask=ask,
        enforced=not (schedule_only or (is_slice and opt_out_variable(container))),
        schedule_only=schedule_only,
    )


def _agreed(asks: list[tuple[Form, Ask]], limits: Limits) -> tuple[Form, Ask]:
    form, ask = asks[0]
    for other, other_ask in asks[1:]:
        if other_ask.meaning != ask.meaning:
            how = "its claim" if form is CLAIM else form.path_in(limits)[-1]
            raise RefusedError(
                other.path_in(limits),
                f"asks for {other_ask}, but the same container also asks for {ask} with {how}; "
                "keep one",
            )
    return form, ask


def _taking_all(wanted: ContainerRequest, what: str) -> ContainerRequest:
    """`nvidia.com/gpu` then counts cards or instances, under whatever name a node has them."""
    ask = wanted.ask
    if ask.offer not in ("", keys.NVIDIA_GPU):
        return wanted
    ask = msgspec.structs.replace(ask, offer="", takes_card="always")
    if ask.gpus > MAX_GPUS:
        raise RefusedError((), f"a container has at most {MAX_GPUS} {what}; ask for fewer")
    return msgspec.structs.replace(wanted, ask=ask, enforced=True, schedule_only=False)


def _recorded(pod: Pod) -> dict[str, ContainerRequest]:
    if REQUEST_ANNOTATION not in pod.metadata.annotations:
        return {}
    try:
        earlier = decode(pod.metadata.annotations[REQUEST_ANNOTATION], Request)
    except FormatError:
        return {}
    return {wanted.name: wanted for wanted in earlier.containers}


def _read_rewritten(limits: Limits, recorded: dict[str, ContainerRequest]) -> ContainerRequest:
    """The API server may show us a pod again after our rewrite. `refuse_forgery` came first."""
    if wanted := recorded.get(limits.member.container.name):
        return msgspec.structs.replace(wanted, role=limits.member.role)
    raise RefusedError(limits.path(SEAT), f"only aliquot may set this; ask for {keys.MEMORY}")


def _refuse_unserved_keys(limits: Limits, config: Config) -> None:
    """Passing over a misspelt `gpumem`, say, would turn a slice into a whole card."""
    for key in keys_left_alone(limits, config):
        raise RefusedError(
            limits.path(key),
            "nvidiaGpu is ignore, so another plugin serves this, and aliquot serves the pod's "
            f"other request on other cards; ask for {keys.MEMORY} or {keys.GPUS} here",
        )
    for key in limits.member.container.resource_names:
        if is_unserved_gpu_key(key, config):
            near = nearest(key, known_keys(config))
            fix = f"did you mean {near}?" if near else "move one of them to another pod"
            raise RefusedError(
                limits.path(key), f"aliquot does not serve this key beside a GPU request; {fix}"
            )
