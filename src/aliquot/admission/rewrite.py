"""The changes that admission makes. Each function edits the pod or template that it is given."""

from typing import Any

from aliquot.admission.forms import all_forms, served_keys
from aliquot.model import names
from aliquot.model.codec import encode
from aliquot.model.config import Config
from aliquot.model.podspec import Pod, field_at
from aliquot.model.request import Request

_SECTIONS = ("limits", "requests")


def rewrite_pod(raw: dict[str, Any], pod: Pod, request: Request, config: Config) -> None:
    """Leaves no GPU key but the seat: a kubelet counts every key that its node has ever had."""
    seated = {wanted.name for wanted in request.containers}
    keys = served_keys(config)
    for container, _, path in pod.members():
        resources = field_at(raw, (*path, "resources")) or {}
        for section in _SECTIONS:
            for key in keys:
                resources.get(section, {}).pop(key, None)
            if container.name in seated:
                resources.setdefault(section, {})[names.SEAT] = "1"

    annotations = raw.setdefault("metadata", {}).setdefault("annotations", {})
    annotations[names.REQUEST_ANNOTATION] = encode(request)
    raw["spec"]["schedulerName"] = names.SCHEDULER
    for toleration in config.tolerations:
        if toleration.as_json() not in pod.spec.tolerations:
            raw["spec"].setdefault("tolerations", []).append(toleration.as_json())


def rewrite_template(raw: dict[str, Any], pod: Pod, config: Config) -> list[str]:
    """Changes only values that the API server would refuse. Returns warnings about them."""
    form_of = {key: form for form in all_forms(config) for key in form.keys}
    warnings = []
    for member in pod.members():
        for section in _SECTIONS:
            amounts = field_at(raw, (*member.path, "resources", section)) or {}
            for key in filter(form_of.__contains__, amounts):
                if change := form_of[key].for_template(key, amounts[key]):
                    amounts[key], warning = change
                    warnings.append(warning)
    return list(dict.fromkeys(filter(None, warnings)))
