"""A gang's members that ask for no GPU of ours. One scheduler must place the whole gang."""

from collections.abc import Iterator
from typing import Any

from aliquot.admission.schedulers import DEFAULT_SCHEDULER, is_adopted
from aliquot.model.config import Config
from aliquot.model.gang import SIZE_MARK, gang_of
from aliquot.model.names import GANG_MEMBER, SCHEDULER
from aliquot.model.podspec import Pod

Object = dict[str, Any]


def adopted_schedulers(config: Config) -> tuple[str, ...]:
    """While whole cards are left to others, so are the launchers of their gangs."""
    return SCHEDULER, *(() if config.nvidia_gpu == "ignore" else config.adopt_schedulers)


def is_our_member(raw: Object, pod: Pod, config: Config) -> bool:
    scheduler = pod.spec.scheduler_name or DEFAULT_SCHEDULER
    is_ours = is_adopted(scheduler, adopted_schedulers(config)) and not pod.spec.node_name
    return is_ours and gang_of(raw, "") is not None


def unreadable_size(template: Object) -> Iterator[str]:
    if (gang := gang_of(template, "")) and not (gang.api_group or gang.stated_size):
        yield f'its gang has no size, so its pods start one by one; label it {SIZE_MARK}: "N"'


def was_adopted(pod: Pod) -> bool:
    return GANG_MEMBER in pod.spec.containers[0].resource_names


def adopt(raw: Object) -> None:
    """The scheduler calls an extender for any pod that names its resource, even none of it."""
    raw["spec"]["schedulerName"] = SCHEDULER
    resources = raw["spec"]["containers"][0].setdefault("resources", {})
    for section in ("limits", "requests"):
        resources.setdefault(section, {})[GANG_MEMBER] = "0"
