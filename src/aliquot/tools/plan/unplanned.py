"""Names each request of which `plan` makes no pod, and tries whether it could ever be met."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from aliquot.model.errors import BadInputError, FieldPath, RefusedError
from aliquot.model.podspec import Pod, field_at
from aliquot.model.quantity import parse_quantity
from aliquot.model.validation import convert
from aliquot.tools.files.documents import Document
from aliquot.tools.plan.gpu_keys import Mention, is_request_key, requests_in
from aliquot.tools.plan.manifests import Manifest
from aliquot.tools.plan.workloads import Replicas

# Given a pod as it is read and as it is written: why it could never run. May raise RefusedError.
Trial = Callable[[Pod, dict[str, Any]], str | None]

# These limit or describe GPUs, and ask for none.
_NO_WORKLOADS = (
    *("ResourceQuota", "LimitRange", "Node", "Event", "CustomResourceDefinition", "DeviceClass"),
    *("NodePool", "Provisioner", "Queue", "ElasticQuota", "PodGroup", "ClusterQueue", "Workload"),
    *("MutatingWebhookConfiguration", "ValidatingAdmissionPolicy", "PrometheusRule"),
)


class NotPlanned(NamedTuple):
    kind: str
    namespace: str
    name: str
    place: str
    key: str
    reason: str
    problem: str | None  # why it could never run


class Unplanned(NamedTuple):
    manifest: Manifest
    namespace: str
    trial: Trial | None

    def of_replicas(self, replicas: Replicas, reason: str) -> Iterator[NotPlanned]:
        """A built-in workload that makes no pod is not tried: its author wants none."""
        document, path = replicas.document, replicas.kind.pod_path
        if mention := next(requests_in(field_at(document.value, path), path), None):
            problem = self._problem(document) if self.manifest.resource else None
            yield self._entry(document, mention, reason, problem)

    def of_the_rest(self, reason: str) -> Iterator[NotPlanned]:
        """What lies outside the object's templates: one entry, and one for each further problem."""
        manifest, document = self.manifest, self.manifest.document
        if manifest.kind or manifest.kind_name in _NO_WORKLOADS:
            return
        covered = {source for each in manifest.workload.replicas for source in each.sources}
        first, tried, has_problem = None, set(), False
        for mention in requests_in(document.value):
            path = mention.path
            if any(path[:length] in covered for length in range(len(path) + 1)):
                continue
            first = first or mention
            if (home := _home_of(path)) is not None and home not in tried:
                tried.add(home)
                if problem := self._problem(_pod_at(document, home)):
                    has_problem = True
                    yield self._entry(document, mention, reason, problem)
        if first and not has_problem:
            yield self._entry(document, first, reason, None)

    def _entry(
        self, document: Document, mention: Mention, reason: str, problem: str | None
    ) -> NotPlanned:
        manifest, place = self.manifest, document.place(mention.path)
        names = manifest.kind_name, self.namespace, manifest.name
        return NotPlanned(*names, place, mention.key, reason, problem)

    def _problem(self, pod: Document) -> str | None:
        """What is no pod, or has a pattern or a variable for a size, cannot be tried."""
        with suppress(BadInputError):
            read = convert(pod.value, Pod)
            for container, _, _ in read.members():
                amounts = container.resources.requests | container.resources.limits
                for key in filter(is_request_key, amounts):
                    parse_quantity(amounts[key])
            try:
                return self.trial(read, pod.value) if self.trial else None
            except RefusedError as error:
                return f"it would be refused: {pod.describe(error)}"
        return None


def _home_of(path: FieldPath) -> FieldPath | None:
    """The pod template, or else the resources, that a key belongs to."""
    match path:
        case (*template, "spec", "containers" | "initContainers", int(), "resources", _, _):
            return tuple(template)
        case (*template, "metadata", "annotations", _):
            return tuple(template)
        case (*holder, str(name), "limits" | "requests", _) if "resources" in name.lower():
            return *holder, name
    return None


def _pod_at(document: Document, home: FieldPath) -> Document:
    value = field_at(document.value, home)
    if "spec" in value or "metadata" in value:
        return document._replace(value=value, origins={(): home})
    # Its controller may well copy the one list to the other.
    lists = [each for key in ("requests", "limits") if isinstance(each := value.get(key), dict)]
    limits = {key: amount for each in lists for key, amount in each.items()}
    pod = {"spec": {"containers": [{"name": "main", "resources": {"limits": limits}}]}}
    return document._replace(
        value=pod, origins={(): home, ("spec", "containers", 0, "resources"): home}
    )
