"""Makes what Kueue charges equal to what a pod gets.

Kueue charges a Deployment's or a bare pod by its totals, but everything else by its template. Its
transformations are linear, and can price only aliquot's own keys.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

from aliquot.admission.fleet import Fleet
from aliquot.admission.forms import gpu_keys_of, path_of, with_gpu_keys
from aliquot.admission.forms.fraction import FRACTION, parse_gpus
from aliquot.admission.forms.kai import KAI
from aliquot.admission.kinds import POD, Kind
from aliquot.admission.reading import read_request
from aliquot.admission.rewrite import replace_gpu_keys
from aliquot.admission.totals import as_quantities, each_slice
from aliquot.model import keys
from aliquot.model.codec import Value, decode, encode
from aliquot.model.config import Config
from aliquot.model.errors import AliquotError, RefusedError
from aliquot.model.names import PREFIX, WRITTEN_ANNOTATION
from aliquot.model.podspec import Pod, field_at
from aliquot.model.quantity import MIB, parse_quantity
from aliquot.model.request import ContainerRequest, Request, peak
from aliquot.model.validation import convert

Object = dict[str, Any]
Wordings = dict[str, dict[str, int]]  # aliquot's own keys, by container

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
# Kueue puts these into a template that it has admitted, or that it holds the pods of.
_POD_SET = "kueue.x-k8s.io/podset"
_WORKLOAD = "kueue.x-k8s.io/workload"
_PARENT = "kueue.x-k8s.io/pod-suspending-parent"
LABELS = (QUEUE_LABEL, "kueue.x-k8s.io/managed", _POD_SET)
_MARKS = {"labels": LABELS, "annotations": (_WORKLOAD, _PARENT)}
_BY_TEMPLATE = ("Job", "CronJob", "StatefulSet")


class Written(Value, frozen=True, kw_only=True):
    """The GPU keys that a Job's containers had. Its pods are served by these, because a form also
    decides the rounding, the variables and the mode."""

    containers: dict[str, dict[str, str]] = {}


def is_queued(kind: Kind, manifest: Object) -> bool:
    """A mark may stand on the workload, on a CronJob's Job, or on the pod."""
    return any(
        field_at(manifest, (*kind.pod_path[:length], "metadata", section, key))
        for length in range(0, len(kind.pod_path) + 1, 2)
        for section, marks in _MARKS.items()
        for key in marks
    )


def as_written(stored: Pod, config: Config, fleet: Fleet) -> Pod:
    """Anyone can write the annotation, so it counts only if the stored keys pay for it."""
    if written := _written(stored):
        with suppress(AliquotError):
            pod = with_gpu_keys(stored, written, config)
            if request := read_request(pod, config):
                wordings = _wordings(stored, request, config, fleet)
                if all(
                    _amounts(stored, name, config) == wordings.get(name, {}) for name in written
                ):
                    return pod
    return stored


def as_stored_before(kind: Kind, raw: Object, pod: Pod, old: Object, config: Config) -> Pod:
    """Applying a Job's manifest again brings back what we replaced, and its keys cannot change."""
    kept, earlier = {}, _template(kind, old)
    for name, written in _written(earlier).items():
        had = gpu_keys_of(earlier.member(name).container, config)
        known = {(key, parse_quantity(n)) for key, n in (*had.items(), *written.items())}
        if name in pod.by_name and _amounts(pod, name, config).items() <= known:
            replace_gpu_keys(raw, pod.member(name), had, config)
            kept[name] = had
    return with_gpu_keys(pod, kept, config)


class Queued(NamedTuple):
    stored: Pod  # as Kueue reads it
    written: Pod
    request: Request
    config: Config
    fleet: Fleet

    def settle(self, kind: Kind, raw: Object, old: Object | None) -> Iterator[str]:
        """Edits a new Job's template, or refuses one that would be miscounted. Yields warnings."""
        if kind is POD and self.config.kueue:
            self._refuse_unpaid()
        if kind.name not in _BY_TEMPLATE or (old and self._was_settled(kind, old)):
            return
        if not self.config.kueue:
            self._refuse_fractions()
            return
        wordings = _wordings(self.stored, self.request, self.config, self.fleet)
        errors = self._errors(self.stored, wordings, is_exact=kind.name == "Job")
        if not (any(errors) or any(map(self._has_vendors_key, self.stored.by_name))):
            return
        native = {name: as_quantities(wordings.get(name, {})) for name in self.stored.by_name}
        if any(self._errors(with_gpu_keys(self.stored, native, self.config), wordings)):
            self._refuse(
                self.request.containers[-1],
                f"Kueue multiplies the sum of all containers' sizes by that of their {keys.GPUS}; "
                "give each container one card, or move the one with several to a pod of its own",
            )
        if kind.name == "StatefulSet" or (old and kind.name == "Job"):
            self._refuse_with_keys(wordings)
        if kind.name == "Job":
            yield self._convert(raw, native)

    def _convert(self, raw: Object, native: Mapping[str, Object]) -> str:
        written = {}
        for member in self.written.members():
            name, own = member.container.name, gpu_keys_of(member.container, self.config)
            if own or native[name]:
                written[name] = {key: _as_text(key, own[key]) for key in sorted(own)}
                replace_gpu_keys(raw, member, native[name], self.config)
        annotations = raw.setdefault("metadata", {}).setdefault("annotations", {})
        annotations[WRITTEN_ANNOTATION] = encode(Written(containers=written))
        return "the GPU request is stored in aliquot's own keys, so that Kueue can count it"

    def _refuse_unpaid(self) -> None:
        """For a pod of a template that we never saw queued, such as a JobSet's. Kueue admits a
        vendor's key only under a quota for that very key, so those are paid for."""
        marks = self.stored.metadata.labels | self.stored.metadata.annotations
        if (
            _POD_SET in marks
            or _WORKLOAD in marks
            or marks.get(_PARENT, "deployment") != "deployment"
        ):
            every = _wordings(self.stored, self.request, self.config, self.fleet)
            wordings = {name: every[name] for name in every if not self._has_vendors_key(name)}
            if any(error < 0 for error in self._errors(self.stored, wordings)):
                self._refuse_with_keys(wordings)

    def _refuse_fractions(self) -> None:
        for wanted in self.request.containers:
            if wanted.form in (FRACTION.name, KAI.name) and wanted.ask.share:
                cards = (gpu for gpu in self.fleet() if not gpu.in_mig_mode)
                size = "4Gi, or the size that you need"
                if gpu := min(cards, key=lambda gpu: gpu.usable_mib, default=None):
                    mib = wanted.ask.memory_on(gpu.usable_mib)
                    size = f"{mib}Mi, which is that much of {gpu.model}"
                self._refuse(
                    wanted,
                    f"Kueue cannot count {wanted.ask} without `kueue: true` in aliquot's config; "
                    f"in its place write {keys.MEMORY}: {size}",
                )

    def _refuse_with_keys(self, wordings: Wordings) -> None:
        asking = [wanted for wanted in self.request.containers if wanted.name in wordings]
        is_off = (
            w for w in asking if _amounts(self.stored, w.name, self.config) != wordings[w.name]
        )
        wanted = next(is_off, asking[0])
        fix = ", ".join(f"{k}: {n}" for k, n in as_quantities(wordings[wanted.name]).items())
        self._refuse(
            wanted,
            f"Kueue would miscount {wanted.ask} in this template; give container {wanted.name} "
            f"{fix}, and no other GPU key or annotation, not even a 0 in another container",
        )

    def _refuse(self, wanted: ContainerRequest, problem: str) -> None:
        raise RefusedError(path_of(wanted, self.written, self.config), problem)

    def _errors(self, pod: Pod, wordings: Wordings, is_exact: bool = False) -> list[Fraction]:
        """By how much Kueue's charge is too high. Rounding up to MiB is no error."""
        has_count = any(member.container.asks_for(keys.GPUS) for member in pod.members())
        cards = pod.demand(keys.GPUS) if has_count else 1
        slices = {name: wording.get(keys.GPUS, 1) for name, wording in wordings.items()}
        errors = []
        for key in keys.TOTAL_OF:
            due = peak(
                (pod.member(name).role, Fraction(slices[name] * wording.get(key, 0)))
                for name, wording in wordings.items()
            )
            error = cards * pod.demand(key) - due
            slack = MIB * sum(slices.values()) if key == keys.MEMORY and not is_exact else 0
            errors.append(Fraction(0) if abs(error) < slack else error)
        return errors

    def _has_vendors_key(self, name: str) -> bool:
        """The seat is one too: such a container has been through here."""
        return any(not key.startswith(PREFIX) for key in _amounts(self.stored, name, self.config))

    def _was_settled(self, kind: Kind, old: Object) -> bool:
        """Kueue changes a template to start or stop it, also one from before these rules."""
        now, before = (
            {name: _amounts(pod, name, self.config) for name in pod.by_name}
            for pod in (self.stored, _template(kind, old))
        )
        return is_queued(kind, old) and now == before


def _wordings(stored: Pod, request: Request, config: Config, fleet: Fleet) -> Wordings:
    """A replica that was priced while the cluster had no card costs a whole one, which will do."""
    wordings = {}
    for wanted in request.containers:
        count = {keys.GPUS: wanted.ask.gpus} if wanted.ask.gpus > 1 else {}
        now, blind = (each_slice(wanted, request.choice, each) | count for each in (fleet, tuple))
        wordings[wanted.name] = blind if _amounts(stored, wanted.name, config) == blind else now
    return wordings


def _template(kind: Kind, manifest: Object) -> Pod:
    return convert(field_at(manifest, kind.pod_path), Pod)


def _written(pod: Pod) -> dict[str, dict[str, str]]:
    if WRITTEN_ANNOTATION in pod.metadata.annotations:
        with suppress(AliquotError):
            written = decode(pod.metadata.annotations[WRITTEN_ANNOTATION], Written).containers
            return {name: written[name] for name in written if name in pod.by_name}
    return {}


def _amounts(pod: Pod, name: str, config: Config) -> dict[str, Fraction]:
    own = gpu_keys_of(pod.member(name).container, config)
    return {key: amount for key in own if (amount := parse_quantity(own[key]))}


def _as_text(key: str, value: object) -> str:
    """A CronJob's template has a fraction as a large number."""
    if key == keys.NVIDIA_GPU and 0 < (share := parse_gpus(value)) < 1:
        return f"{share * 1000}m"
    return str(value)
