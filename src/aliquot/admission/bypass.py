"""The ways to a GPU that go around the scheduler. `control/manifests` has the same rules in CEL."""

from collections.abc import Iterator, Set

from aliquot.model.errors import BadInputError, FieldPath, RefusedError
from aliquot.model.keys import MEMORY
from aliquot.model.podspec import Container, Member, Pod, annotation_path
from aliquot.model.quantity import parse_slice_mib, tidy_size
from aliquot.model.variables import BELIEVED_LIMIT, DRIVER_LIMIT, VISIBLE_DEVICES

NO_DEVICES = ("", "void", "none")
CDI_PREFIX = "cdi.k8s.io/"
# NVIDIA's runtime and its NRI plugin read this one, and the plugin also the bare domain as a key.
NVIDIA_CDI_DOMAIN = "nvidia.cdi.k8s.io"
CDI_PREFIXES = (CDI_PREFIX, f"{NVIDIA_CDI_DOMAIN}/")
# The runtime tidies a mount's path first, so only this part is sure to be in it.
DEVICE_MOUNTS = "nvidia-container-devices"

_BEHIND = "hands out GPUs behind the scheduler's back"
PROBLEMS = {
    VISIBLE_DEVICES: f"{VISIBLE_DEVICES} {_BEHIND}",
    DRIVER_LIMIT: f"{DRIVER_LIMIT} sets the driver's limit, which only aliquot may do",
    CDI_PREFIX: f"a {' or '.join(CDI_PREFIXES)} annotation {_BEHIND}",
    DEVICE_MOUNTS: f"a mount under /var/run/{DEVICE_MOUNTS} {_BEHIND}",
}


def how_to_ask(size: str = "4Gi") -> str:
    return f"ask for {MEMORY}: {size} under resources.limits"


def refuse_bypasses(pod: Pod, asking: Set[str]) -> None:
    """`asking` names the containers that have a real request."""
    for key in pod.metadata.annotations:
        if key.startswith(CDI_PREFIXES) or key == NVIDIA_CDI_DOMAIN:
            problem = f"{PROBLEMS[CDI_PREFIX]}; remove it, and {how_to_ask()}"
            raise RefusedError(annotation_path(key), problem)
    for member in pod.members():
        container = member.container
        for path, way in _ways(member, container.name in asking):
            if container.name in asking:
                raise RefusedError(path, f"{PROBLEMS[way]}; remove it")
            if (size := _believed_size(container)) is None:
                raise RefusedError(path, f"{PROBLEMS[way]}; remove it, and {how_to_ask()}")
            raise RefusedError(
                path,
                f"{PROBLEMS[way]}, and {BELIEVED_LIMIT} limits nothing; "
                f"remove both, and {how_to_ask(size)}",
            )


def _ways(member: Member, is_asking: bool) -> Iterator[tuple[FieldPath, str]]:
    harmless = (*NO_DEVICES, "all") if is_asking else NO_DEVICES
    for index, variable in enumerate(member.container.env):
        shows_devices = variable.value not in harmless or variable.value_from is not None
        if variable.name == DRIVER_LIMIT or (variable.name == VISIBLE_DEVICES and shows_devices):
            yield (*member.path, "env", index), variable.name
    for index, mount in enumerate(member.container.volume_mounts):
        if DEVICE_MOUNTS in mount.mount_path:
            yield (*member.path, "volumeMounts", index), DEVICE_MOUNTS


def shows_all(name: str, value: object) -> bool:
    return (name, value) == (VISIBLE_DEVICES, "all")


def warnings_for(pod: Pod) -> Iterator[str]:
    for container, _, _ in pod.members():
        if any(shows_all(variable.name, variable.value) for variable in container.env):
            yield (
                f"container {container.name}: {VISIBLE_DEVICES}=all is removed from the pod, "
                "which sees the GPUs that it asked for"
            )
        if size := _believed_size(container):
            yield (
                f"container {container.name}: {BELIEVED_LIMIT} limits nothing; "
                f"for a limit, {how_to_ask(size)}"
            )


def _believed_size(container: Container) -> str | None:
    """What NVIDIA_MEMORY_LIMIT was meant to say, as a quantity that a request may have."""
    text = container.variables.get(BELIEVED_LIMIT)
    if text is None:
        return None
    for size in (tidy_size(text), f"{text}Mi", text):
        try:
            if size and parse_slice_mib(size):
                return size
        except BadInputError:
            continue
    return "4Gi"
