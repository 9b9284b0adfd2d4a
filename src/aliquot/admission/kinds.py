"""The kinds of object that hold a pod, and where they hold it."""

from typing import NamedTuple

from aliquot.model.errors import FieldPath


class Kind(NamedTuple):
    name: str
    group: str
    pod_path: FieldPath

    @property
    def api_version(self) -> str:
        return f"{self.group}/v1".removeprefix("/")

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


POD = Kind("Pod", "", ())
_TEMPLATE = ("spec", "template")

KINDS = {
    kind.name: kind
    for kind in (
        POD,
        Kind("Deployment", "apps", _TEMPLATE),
        Kind("StatefulSet", "apps", _TEMPLATE),
        Kind("DaemonSet", "apps", _TEMPLATE),
        Kind("ReplicaSet", "apps", _TEMPLATE),
        Kind("Job", "batch", _TEMPLATE),
        Kind("CronJob", "batch", ("spec", "jobTemplate", *_TEMPLATE)),
    )
}
