"""The changes that admission makes. Each function edits the pod or template that it is given."""

from collections.abc import Iterable, Mapping
from typing import Any

from aliquot.admission.bypass import shows_all
from aliquot.admission.forms import is_gpu_key, served_forms
from aliquot.model import names
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.podspec import Member, Pod, field_at
from aliquot.model.request import Request
from aliquot.model.variables import VISIBLE_DEVICES

Object = dict[str, Any]

_SECTIONS = ("limits", "requests")
_NO_GPU = {"name": VISIBLE_DEVICES, "value": "void"}


def rewrite_pod(
    raw: Object, pod: Pod, request: Request, config: Config, kept: Mapping[str, Object]
) -> None:
    """Each container loses its GPU keys, since a kubelet counts every key that its node has ever
    had, and gets those in `kept`."""
    for member in pod.members():
        replace_gpu_keys(raw, member, kept.get(member.container.name, {}), config, _SECTIONS)
    annotations = raw.setdefault("metadata", {}).setdefault("annotations", {})
    annotations[names.REQUEST_ANNOTATION] = encode(request)
    raw["spec"]["schedulerName"] = names.SCHEDULER
    _tolerate(raw, (toleration.as_json() for toleration in config.tolerations))


def replace_gpu_keys(
    raw: Object,
    member: Member,
    amounts: Object,
    config: Config,
    into: tuple[str, ...] = ("limits",),
) -> None:
    container = field_at(raw, member.path)
    for section in _SECTIONS:
        present = field_at(container, ("resources", section)) or {}
        for key in [key for key in present if is_gpu_key(key, config)]:
            del present[key]
        if amounts and section in into:
            container.setdefault("resources", {}).setdefault(section, {}).update(amounts)


def label_as_slice(raw: Object) -> None:
    """An autoscaler copies a DaemonSet's pods onto each node that it imagines, which would then
    never count as empty."""
    labels, owners = raw["metadata"].get("labels", {}), raw["metadata"].get("ownerReferences")
    if isinstance(owners, list) and any(field_at(o, ("kind",)) == "DaemonSet" for o in owners):
        labels.pop(names.SLICE_LABEL, None)
    else:
        raw["metadata"]["labels"] = labels | {names.SLICE_LABEL: "true"}


def keep_tolerations(raw: Object, old: Object) -> None:
    """Applying a list of tolerations replaces it, and a pod may lose none."""
    _tolerate(raw, old["spec"].get("tolerations", ()))


def _tolerate(raw: Object, tolerations: Iterable[Object]) -> None:
    present = set(map(_identity, raw["spec"].get("tolerations", ())))
    for toleration in tolerations:
        if _identity(toleration) not in present:
            present.add(_identity(toleration))
            raw["spec"].setdefault("tolerations", []).append(toleration)


def _identity(toleration: Object) -> str:
    return repr(sorted(toleration.items()))


def hide_unbooked_devices(raw: Object, pod: Pod, unless_in: Pod | None = None) -> None:
    """A pod's `env` cannot change, so one that has had the variable all along keeps it."""
    earlier = {m.container.name: m.container.env for m in unless_in.members()} if unless_in else {}
    for container, _, path in pod.members():
        if not any(shows_all(v.name, v.value) for v in earlier.get(container.name, ())):
            variables = field_at(raw, (*path, "env")) or []
            variables[:] = [v for v in variables if not shows_all(v["name"], v.get("value"))]


def hide_gpus_from_other_containers(raw: Object) -> None:
    """For a new pod that has its seats. `env` outranks both the image and `envFrom`."""
    for container in _containers(raw, "initContainers", "containers"):
        if not field_at(container, ("resources", "limits", names.SEAT)):
            _hide_gpus(container)


def keep_gpus_hidden(raw: Object, old: Object) -> None:
    """No container's `env` can change, so only a new debug container gains the variable.

    Applying a manifest again may drop or move the one that we added.
    """
    lists = "initContainers", "containers", "ephemeralContainers"
    earlier = {each["name"]: each.get("env") or [] for each in _containers(old, *lists)}
    for container in _containers(raw, *lists):
        before = earlier.get(container["name"])
        if before is None:
            _hide_gpus(container)
        elif _NO_GPU in before and _own(container.get("env") or []) == _own(before):
            container["env"] = before


def _containers(raw: Object, *lists: str) -> list[Object]:
    return [container for name in lists for container in raw["spec"].get(name) or ()]


def _hide_gpus(container: Object) -> None:
    """A value that the author has set gives no GPU either, or the pod is refused."""
    variables = container.get("env") or []
    if all(variable["name"] != VISIBLE_DEVICES for variable in variables):
        container["env"] = [*variables, dict(_NO_GPU)]


def _own(variables: list[Object]) -> list[Object]:
    return [variable for variable in variables if variable != _NO_GPU]


def rewrite_template(raw: Object, pod: Pod, config: Config) -> list[str]:
    """Changes only values that the API server would refuse. Returns warnings about them."""
    warnings = []
    for member in pod.members():
        for section in _SECTIONS:
            amounts = field_at(raw, (*member.path, "resources", section)) or {}
            for form in served_forms(config):
                for key in filter(amounts.__contains__, form.keys):
                    if change := form.for_template(key, amounts[key]):
                        amounts[key], warning = change
                        warnings.append(warning)
    return list(dict.fromkeys(filter(None, warnings)))
