"""Warns where KubeRay or Kubeflow Trainer, which guess from keys' names, would miscount cards."""

import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from aliquot.admission.policy import Namespace, why_out_of_scope
from aliquot.admission.reading import read_request
from aliquot.model import keys
from aliquot.model.config import Config
from aliquot.model.errors import AliquotError, FieldPath, dotted
from aliquot.model.podspec import Pod, field_at
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import convert

Object = dict[str, Any]

_RAY_CLUSTER_AT = {
    "RayCluster": ("spec",),
    "RayJob": ("spec", "rayClusterSpec"),
    "RayCronJob": ("spec", "jobTemplate", "rayClusterSpec"),
    "RayService": ("spec", "rayClusterConfig"),
}
KINDS_BY_GROUP = {
    "ray.io": tuple(_RAY_CLUSTER_AT),
    "trainer.kubeflow.org": ("TrainJob", "TrainingRuntime", "ClusterTrainingRuntime"),
}
_RAYS_GPU = re.compile(r".*gpu|nvidia[.]com/mig-\d+g[.]\d+gb")
_IGNORES_PROCESSES = re.compile("xgboost|flux")  # runtimes that count cards whatever is set
_MOST_WARNINGS = 8


def miscounted_cards(manifest: Object, namespace: Namespace, config: Config) -> list[str]:
    kind, group = str(manifest.get("kind")), str(manifest.get("apiVersion")).partition("/")[0]
    if kind not in KINDS_BY_GROUP.get(group, ()):
        return []
    warnings = _of_ray if kind in _RAY_CLUSTER_AT else _of_trainer
    return list(islice(warnings(manifest, namespace, config), _MOST_WARNINGS))


def _of_ray(manifest: Object, namespace: Namespace, config: Config) -> Iterator[str]:
    at = _RAY_CLUSTER_AT[manifest["kind"]]
    for path in ((*at, "headGroupSpec"), *_entries(manifest, (*at, "workerGroupSpecs"))):
        template = field_at(manifest, (*path, "template"))
        cards, amounts = _asked(template, None, namespace, config)
        counted = next((amounts[key] for key in sorted(amounts) if _RAYS_GPU.fullmatch(key)), 0)
        is_set = field_at(manifest, (*path, "rayStartParams", "num-gpus")) is not None
        if cards and counted != cards and not is_set:
            yield (
                f"{dotted(path)}: KubeRay counts {counted} GPUs here, and the pod gets {cards}; "
                f'set num-gpus: "{cards}" under rayStartParams'
            )


def _of_trainer(manifest: Object, namespace: Namespace, config: Config) -> Iterator[str]:
    path: FieldPath = ("spec", "trainer", "resourcesPerNode")
    node = {"name": "node", "resources": field_at(manifest, path) or {}}
    templates = {path: {"spec": {"containers": [node]}}}
    for job in _entries(manifest, ("spec", "template", "spec", "replicatedJobs")):
        templates[job] = field_at(manifest, (*job, "template", "spec", "template"))
    runtime = str(field_at(manifest, ("spec", "runtimeRef", "name")))
    has_processes = field_at(manifest, ("spec", "trainer", "numProcPerNode")) is not None
    if has_processes and not _IGNORES_PROCESSES.search(runtime):
        return
    for path, template in templates.items():
        cards, amounts = _asked(template, "node", namespace, config)
        counts = {amount for key, amount in amounts.items() if "gpu" in key.lower()} or {0}
        if cards and counts != {cards}:
            yield (
                f"{dotted(path)}: Trainer takes any key with `gpu` in its name for the number of "
                f"cards, and may count {max(counts - {cards})} for {cards}; write only "
                f"{keys.THOUSANDTHS} and {keys.GPUS}: {cards}, or with Torch or MPI set the "
                f"TrainJob's trainer.numProcPerNode: {cards}"
            )


def _asked(
    template: object, name: str | None, namespace: Namespace, config: Config
) -> tuple[int, dict[str, int]]:
    """One container's cards and limits. What cannot be read is refused when its pod is made."""
    try:
        pod = convert(template, Pod)
        request = None if why_out_of_scope(pod, namespace, config) else read_request(pod, config)
        name = name or pod.spec.containers[0].name
        for wanted in (
            each for each in (request.containers if request else ()) if each.name == name
        ):
            limits = pod.member(name).container.resources.limits.items()
            amounts = {key: math.ceil(parse_quantity(value)) for key, value in limits}
            return wanted.ask.gpus, {key: amount for key, amount in amounts.items() if amount}
    except AliquotError:
        pass
    return 0, {}


def _entries(manifest: Object, path: FieldPath) -> Iterator[FieldPath]:
    found = field_at(manifest, path)
    return ((*path, index) for index in range(len(found) if isinstance(found, list) else 0))
