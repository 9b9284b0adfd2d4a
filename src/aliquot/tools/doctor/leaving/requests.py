"""A template's GPU requests, and the patch that puts them in a successor's words."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot.admission.forms import is_known_key, known_forms
from aliquot.admission.forms.fraction import FRACTION
from aliquot.admission.policy import Namespace, why_out_of_scope
from aliquot.admission.reading import read_request
from aliquot.admission.schedulers import DEFAULT_SCHEDULER
from aliquot.kube.client import Object
from aliquot.model import names
from aliquot.model.config import Config
from aliquot.model.errors import FieldError
from aliquot.model.podspec import Pod
from aliquot.model.request import Ask, ContainerRequest
from aliquot.model.validation import convert
from aliquot.tools.doctor.leaving.successors import (
    NVIDIA,
    SUCCESSORS,
    GpuContainer,
    Successor,
    Wording,
)


class Tie(NamedTuple):
    what: str
    patch: Object  # of the template, as a strategic merge; empty if it takes a person


def gpu_containers(template: Object, namespace: Namespace, config: Config) -> list[GpuContainer]:
    pod = convert(template, Pod)
    found, containers = _requests(pod, namespace, config), []
    forms = [each.form for each in found]
    for wanted in found:
        container, _, path = pod.member(wanted.name)
        limits, requests = container.resources.limits, container.resources.requests
        ours = {key: value for key, value in limits.items() if _is_gpu_key(key, config)}
        requested = [key for key in requests if _is_gpu_key(key, config)]
        is_first = container is pod.spec.containers[0]
        containers.append(GpuContainer(wanted, ours, is_first, forms, str(path[1]), requested))
    return containers


def _requests(pod: Pod, namespace: Namespace, config: Config) -> list[ContainerRequest]:
    """One that we would refuse cannot be told, and counts as a whole GPU."""
    is_in_scope = not why_out_of_scope(pod, namespace, config)
    try:
        request = read_request(pod, config)
    except FieldError:
        return [
            ContainerRequest(name=container.name, role=role, form="", ask=Ask())
            for container, role, _ in pod.members()
            if is_in_scope and any(_is_gpu_key(key, config) for key in container.resource_names)
        ]
    # Only our webhook can have stored a fraction, whatever is in scope today.
    wanted = request.containers if request else ()
    return [each for each in wanted if is_in_scope or each.form == FRACTION.name]


def request_ties(
    template: Object, containers: Sequence[GpuContainer], to: Successor, config: Config
) -> Iterator[Tie]:
    unserved = [each for each in containers if not to.serves(each)]
    wordings = [to.wording(each) for each in unserved]
    for container, wording in zip(unserved, wordings, strict=True):
        what = _what(container, to)
        if wording is None:
            yield Tie(f"{what}, and it has no like of that here: change the request", {})
        elif None in wordings:  # Half a patch would take the others' annotations away.
            yield Tie(what, {})
        else:
            marks = _annotations(template, wording, config)
            patch = {"spec": {container.section: [_resources(container, wording)]}} | marks
            yield Tie(". ".join(filter(None, (what, wording.loss))), patch)
    yield from _scheduler_ties(template, containers, to)


def _what(container: GpuContainer, to: Successor) -> str:
    what = f"Container {container.wanted.name} asks for {container.wanted.ask}"
    if to is not NVIDIA:
        return f"{what}, in a form that {to.title} does not serve"
    keepers = [name for name, other in SUCCESSORS.items() if other.serves(container)]
    hint = f" (`--to {keepers[0]}` keeps it)" if keepers else ""
    return f"{what}, which {to.title} does not give{hint}"


def _scheduler_ties(
    template: Object, containers: Sequence[GpuContainer], to: Successor
) -> Iterator[Tie]:
    named = template["spec"].get("schedulerName") or DEFAULT_SCHEDULER
    if to.is_named_by_webhook:
        if containers and named not in (DEFAULT_SCHEDULER, to.scheduler):
            yield _naming(None, f"{to.title} leaves a pod of the scheduler {named} alone")
            return
    elif to.scheduler and any(_is_in_own_form(each, to) for each in containers):
        if named != to.scheduler:
            yield _naming(to.scheduler, f"{to.title} serves only pods that name {to.scheduler}")
        return
    elif containers and named == SUCCESSORS["hami"].scheduler:
        yield _naming(None, "It names HAMi's scheduler, for which aliquot stood in")
    if named == names.SCHEDULER:
        yield _naming(None, "It names aliquot's scheduler")


def _is_in_own_form(container: GpuContainer, to: Successor) -> bool:
    """Any scheduler places what NVIDIA's plugin offers."""
    if to.serves(container):
        return not container.wanted.ask.offer
    return to.wording(container) != NVIDIA.wording(container)


def _naming(scheduler: str | None, why: str) -> Tie:
    return Tie(why, {"spec": {"schedulerName": scheduler}})


def _is_gpu_key(key: str, config: Config) -> bool:
    return key.startswith(names.PREFIX) or is_known_key(key, config)


def _resources(container: GpuContainer, wording: Wording) -> Object:
    changes = {
        "limits": dict.fromkeys(container.limits) | dict(wording.limits),
        "requests": dict.fromkeys(container.requested_keys),
    }
    resources = {section: amounts for section, amounts in changes.items() if amounts}
    return {"name": container.wanted.name, "resources": resources}


def _annotations(template: Object, wording: Wording, config: Config) -> Object:
    """A form may ask through annotations."""
    present = template.get("metadata", {}).get("annotations", {})
    forms = known_forms(config)
    marks = {key: None for key in present if any(each.owns_annotation(key) for each in forms)}
    changes = marks | dict(wording.annotations)
    return {"metadata": {"annotations": changes}} if changes else {}
