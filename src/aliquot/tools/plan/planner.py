"""Admits and places manifests in order, with the code that the webhook and the extender run."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from aliquot.admission.claims import read_claims
from aliquot.admission.frameworks import miscounted_cards
from aliquot.admission.kinds import POD
from aliquot.admission.policy import Namespace, why_out_of_scope
from aliquot.admission.reading import read_request
from aliquot.model.assignment import Assignment
from aliquot.model.claims import Claims
from aliquot.model.cluster import Booking, Cluster, namespace_settings
from aliquot.model.cordon import cordon_notes
from aliquot.model.gang import Gang, gang_of, written_size
from aliquot.model.node import Node
from aliquot.model.pod import LivePod
from aliquot.model.podspec import Pod, field_at
from aliquot.model.priority import PriorityClass, parse_priority_class
from aliquot.model.quota import PodInfo, parse_quota, traits_of
from aliquot.model.request import Request
from aliquot.model.trust import domain_of
from aliquot.placement.pools.estimate import Outcome, Waiting
from aliquot.tools.plan import hints
from aliquot.tools.plan.admitter import Admitter, Status, constraints_of
from aliquot.tools.plan.budgets import written_budget
from aliquot.tools.plan.custom_resources import ITS_JOBS
from aliquot.tools.plan.exports import Ownership, has_finished
from aliquot.tools.plan.manifests import Manifest
from aliquot.tools.plan.new_nodes import as_waiting, outcomes_for, remark_on
from aliquot.tools.plan.priorities import Priorities
from aliquot.tools.plan.scheduler import Placed, Scheduler
from aliquot.tools.plan.totals import TotalQuotas
from aliquot.tools.plan.turns import Ticket, Turns
from aliquot.tools.plan.unplanned import NotPlanned, Unplanned
from aliquot.tools.plan.workloads import Replicas

_FINISHED = "it has finished"
_UNKNOWN_CLASS = "plan does not know its PriorityClass, and takes its priority for 0"
_STILL_A_MEMBER = "; it counts as a member of its gang, and plan takes it to find a node"
_RUNTIME = "plan does not model what its runtime adds"


class PlannedPod(NamedTuple):
    replicas: Replicas
    namespace: str
    name: str
    status: Status
    reason: str = ""
    warnings: tuple[str, ...] = ()
    request: Request | None = None
    placed: Placed | None = None
    has_ended: bool = False  # It ran for a while, and its room went to later pods.
    waiting: Waiting | None = None  # of a pending pod, where the config has pools
    outlook: Outcome = Outcome()
    key: str = ""  # of one that asks for a place
    preempts: tuple[str, ...] = ()

    @property
    def node(self) -> Node | None:
        return self.placed.node if self.placed else None

    @property
    def assignment(self) -> Assignment | None:
        return self.placed.assignment if self.placed else None


class Plan(NamedTuple):
    pods: list[PlannedPod]
    not_planned: list[NotPlanned]
    notes: list[str]


def plan(manifests: list[Manifest], cluster: Cluster, default_namespace: str) -> Plan:
    return _Planner(cluster, default_namespace).plan(manifests)


class _Planner:
    def __init__(self, cluster: Cluster, default_namespace: str) -> None:
        self._plan = Plan([], [], [*cluster.notes, *cordon_notes(cluster.nodes)])
        self._cluster, self._config = cluster, cluster.config
        self._default_namespace = default_namespace
        self._namespace_labels = dict(cluster.namespace_labels)
        self._templates = {name: dict(own) for name, own in cluster.claim_templates.items()}
        self._shared_claims: dict[str, dict[str, Any]] = {}
        self._live_quotas = {quota.key: quota for quota in cluster.quotas}
        self._running: dict[tuple[str, ...], list[Booking]] = {}
        for booking in cluster.bookings:
            for maker in {booking.maker, (POD.name, booking.name)}:
                self._running.setdefault((booking.info.namespace, *maker), []).append(booking)
        self._scheduler = Scheduler(cluster)
        self._placer = self._scheduler.placer
        self._turns = Turns(cluster, self._scheduler)
        self._totals = TotalQuotas(cluster, self._placer)
        self._priorities = Priorities(cluster.priority_classes)
        self._admitter = Admitter(cluster.config, self._placer.fleet)

    def plan(self, manifests: list[Manifest]) -> Plan:
        first_seen: dict[tuple[str, str, str], Manifest] = {}
        for manifest in manifests:  # Pods wait for these, so it does not matter where they stand.
            with manifest.document.locating_errors():
                self._take_note_of_precedence(manifest)
        if self._cluster.queued:
            self._turns.see_queue(self._queued_beside(manifests))
        for manifest in self._to_be_made(manifests):
            namespace = self._namespace_of(manifest)
            first = first_seen.setdefault(
                (manifest.kind_name, namespace.name, manifest.name), manifest
            )
            with manifest.document.locating_errors():
                self._take_note_of(manifest, namespace.name)
            if manifest.workload.replicas:
                warnings = [*hints.invalid_names(manifest.document), *_repeated(manifest, first)]
                warnings += self._replace_running(manifest)
                warnings += miscounted_cards(manifest.document.value, namespace, self._config)
                self._plan_workload(manifest, namespace, warnings)
            if not manifest.kind:
                reason = "plan cannot foresee " + (
                    "the pods of this part of it" if manifest.resource else "this kind's pods"
                )
                self._plan.not_planned.extend(self._unplanned(manifest).of_the_rest(reason))
        self._turns.start_gangs(is_last_call=True)
        self._plan.pods[:] = map(self._with_its_fate, self._plan.pods)
        self._foresee_new_nodes(self._plan.pods)
        return self._plan

    def _take_note_of_precedence(self, manifest: Manifest) -> None:
        value, namespace = manifest.document.value, self._namespace_of(manifest).name
        if manifest.kind_name == "PriorityClass":
            self._priorities.classes[manifest.name] = parse_priority_class(value)
        elif manifest.kind_name == "PodGroup":
            api_group = str(value.get("apiVersion")).partition("/")[0]
            self._turns.sizes[Gang(namespace, manifest.name, api_group)] = written_size(value)
        elif manifest.kind_name == "PodDisruptionBudget":
            budget = written_budget(value, namespace, manifest.name)
            self._turns.written_budgets[namespace, manifest.name] = budget
        elif manifest.kind_name == "ResourceClaimTemplate":
            spec = field_at(value, ("spec", "spec"))
            self._templates.setdefault(namespace, {})[manifest.name] = spec
        elif manifest.kind_name == "ResourceClaim":
            self._shared_claims.setdefault(namespace, {})[manifest.name] = value.get("spec")

    def _queued_beside(self, manifests: list[Manifest]) -> list[LivePod]:
        """Without the pending pods that these would replace."""
        made = {(self._namespace_of(m).name, *each) for m in manifests for each in _makers(m)}
        return [
            pod
            for pod in self._cluster.queued
            if made.isdisjoint(
                (pod.namespace, *maker)
                for maker in (self._cluster.makers[pod.key], (POD.name, pod.name))
            )
        ]

    def _with_its_fate(self, pod: PlannedPod) -> PlannedPod:
        fate = self._turns.fates.get(pod.key)
        if isinstance(fate, Placed):
            victims = tuple(self._turns.victims.get(pod.key, ()))
            return pod._replace(status="placed", placed=fate, waiting=None, preempts=victims)
        if fate is None:
            return pod
        warnings = pod.warnings + tuple(w for w in fate.warnings if w not in pod.warnings)
        return pod._replace(status="pending", placed=None, reason=fate.reason, warnings=warnings)

    def _foresee_new_nodes(self, pods: list[PlannedPod]) -> None:
        if pending := {number: pod.waiting for number, pod in enumerate(pods) if pod.waiting}:
            keyed = {pods[number].key: pod for number, pod in pending.items()}
            outcomes = outcomes_for(keyed, self._cluster, self._placer, self._turns)
            for number, outcome in zip(pending, outcomes, strict=True):
                reason = pods[number].reason + remark_on(outcome)
                pods[number] = pods[number]._replace(reason=reason, outlook=outcome)

    def _to_be_made(self, manifests: list[Manifest]) -> list[Manifest]:
        """Without what an export has twice or has finished, and in the order of Helm's hooks."""
        ownership = Ownership(manifests, self._default_namespace)
        kept, stood_for, owned = [], set[int](), 0
        for manifest in manifests:
            self._plan.notes.extend(manifest.document.notes)
            makes_pods = manifest.workload.replicas
            controllers = ownership.controllers_of(manifest) if makes_pods else []
            if any(controller.workload.replicas for controller in controllers):
                owned += 1
                self._replace_running(manifest)
            elif has_finished(manifest):
                self._note_finished(manifest)
            else:
                kept.append(manifest)
                stood_for.update(map(id, controllers))
        if owned:
            self._plan.notes.append(
                f"plan passes over {owned} object{'s' * (owned != 1)} whose controller is in "
                "these files too, and counts the controller's pods"
            )
        kept = [manifest for manifest in kept if id(manifest) not in stood_for]
        start = next((n for n, each in enumerate(kept) if each.workload.replicas), 0)
        return kept[:start] + sorted(kept[start:], key=lambda each: not each.runs_before_install)

    def _note_finished(self, manifest: Manifest) -> None:
        unplanned = Unplanned(manifest, self._namespace_of(manifest).name, None)
        for replicas in manifest.workload.replicas:
            self._plan.not_planned.extend(unplanned.of_replicas(replicas, _FINISHED))
        self._plan.not_planned.extend(unplanned.of_the_rest(_FINISHED))

    def _namespace_of(self, manifest: Manifest) -> Namespace:
        name = manifest.metadata.namespace or self._default_namespace
        known = self._templates.get(name, {}), self._shared_claims.get(name, {})
        claims = Claims(*known, why_off=self._cluster.why_no_claims)
        return Namespace(name, self._namespace_labels.get(name, {}), claims=claims)

    def _replace_running(self, manifest: Manifest) -> list[str]:
        if not self._running:
            return []
        namespace, makers = self._namespace_of(manifest).name, _makers(manifest)
        replaced = [each for maker in makers for each in self._running.pop((namespace, *maker), ())]
        for booking in replaced:
            self._scheduler.end_running(booking)
            self._totals.end_running(booking)
        warning = f"it runs already, and is planned in place of its {len(replaced)} there"
        return [warning] * bool(replaced)

    def _take_note_of(self, manifest: Manifest, namespace: str) -> None:
        value = manifest.document.value
        if manifest.kind_name == "Namespace":
            self._label_namespace(manifest)
            self._admitter.forget()
            self._scheduler.note_change()
        elif manifest.kind_name == "ResourceQuota":
            quota = parse_quota(value, self._default_namespace)
            self._placer.quotas.set(quota.with_counts_of(self._live_quotas.get(quota.key)))
            self._plan.notes.extend(hints.idle_limits(manifest.document, quota, self._config))
            self._scheduler.note_change()
        elif manifest.kind_name == "LimitRange":
            self._admitter.defaults.see_limit_range(namespace, value)
            self._admitter.forget()
        elif manifest.kind_name == "RuntimeClass":
            self._admitter.defaults.see_runtime_class(manifest.name, value)
            self._admitter.forget()

    def _label_namespace(self, manifest: Manifest) -> None:
        self._plan.notes.extend(hints.mistaken_domains(manifest.document))
        settings = namespace_settings(manifest.metadata.labels, manifest.metadata.annotations)
        earlier = self._namespace_labels.get(manifest.name, {})
        self._namespace_labels[manifest.name] = {**earlier, **settings}
        domain = domain_of(self._namespace_labels[manifest.name])
        self._placer.set_domain(manifest.name, domain)
        self._placer.neighbours.label_namespace(
            manifest.name, self._namespace_labels[manifest.name]
        )
        if domain != domain_of(earlier) and self._placer.quotas.bookings_in(manifest.name):
            self._plan.notes.append(
                f"{manifest.document.place()}: namespace {manifest.name} changes its trust "
                "domain while it has pods, so their cards take no new ones; for a new "
                "namespace, put this before its pods"
            )

    def _unplanned(self, manifest: Manifest) -> Unplanned:
        namespace = self._namespace_of(manifest)
        return Unplanned(manifest, namespace.name, partial(self._why_never, namespace))

    def _why_never(self, namespace: Namespace, pod: Pod, raw: dict[str, Any]) -> str | None:
        if why_out_of_scope(pod, namespace, self._config):
            return None
        if (request := read_request(pod, self._config, read_claims(pod, namespace.claims))) is None:
            return None
        pod_info = PodInfo("", namespace.name, request, traits_of(raw["spec"]))
        infeasible = self._placer.bounds(namespace.name).why_infeasible(pod_info)
        return f"{infeasible.cause}: {infeasible.detail}" if infeasible else None

    def _plan_workload(self, manifest: Manifest, namespace: Namespace, warnings: list[str]) -> None:
        workload, turns = manifest.workload, []
        why_absent, is_brief = manifest.why_not_installed, manifest.runs_before_install
        for replicas in workload.replicas:
            pods: list[PlannedPod] = []
            if not why_absent:
                with replicas.document.locating_errors():
                    pods = self._plan_replicas(manifest, replicas, namespace, warnings)
            if manifest.resource and manifest.resource.has_runtime and pods and not pods[0].request:
                pods = [pod._replace(warnings=(*pod.warnings, _RUNTIME)) for pod in pods]
            if not pods or (manifest.resource and pods[0].status == "ignored"):
                reason = pods[0].reason if pods else why_absent or workload.why_idle
                unplanned = self._unplanned(manifest)
                self._plan.not_planned.extend(
                    unplanned.of_replicas(replicas, reason or "it makes no such pod now")
                )
            if workload.takes_turns or is_brief:
                self._turns.start_gangs()
                pods = list(map(self._with_its_fate, pods))
                for placed in filter(None, (pod.placed for pod in pods)):
                    self._scheduler.release(placed)
                    self._totals.count(placed.info, -1)
                pods = [pod._replace(has_ended=True) for pod in pods]
            turns.append(pods)
        if workload.takes_turns:  # Later pods must fit beside its largest turn.
            largest = max(turns, key=_booked_mib)
            largest[:] = [pod._replace(has_ended=False) for pod in largest]
            for placed in filter(None, (pod.placed for pod in largest)):
                self._scheduler.book(placed)
                self._totals.count(placed.info)
        self._turns.start_gangs()
        self._plan.pods.extend(pod for pods in turns for pod in pods)

    def _plan_replicas(
        self, manifest: Manifest, replicas: Replicas, namespace: Namespace, warnings: list[str]
    ) -> list[PlannedPod]:
        verdict, pods = self._admitter.judge(replicas, namespace), []
        said = (*warnings, *verdict.warnings)
        names = self._names(replicas) or [(replicas.name, "")] * (verdict.status == "refused")
        if verdict.status == "refused":
            return [
                PlannedPod(replicas, namespace.name, n, "refused", verdict.reason, said)
                for n, _ in names
            ]
        template = field_at(replicas.document.value, replicas.kind.pod_path)
        gang, priority = self._gang_of(manifest, template), self._priorities.of(template["spec"])
        is_brief = manifest.workload.takes_turns or manifest.runs_before_install
        for name, only in names:
            head = replicas, namespace.name, name
            if verdict.info is None or verdict.constraints is None:
                if gang:
                    self._turns.count_member(gang)
                reason = verdict.reason + _STILL_A_MEMBER * bool(gang)
                pods.append(PlannedPod(*head, verdict.status, reason, said))
                continue
            if excess := self._totals.why_refused(verdict.info):
                pods.append(PlannedPod(*head, "refused", excess, said))
                continue
            self._totals.count(verdict.info)
            ticket = Ticket(
                f"{namespace.name}/{name}",
                verdict.info,
                verdict.constraints,
                only,
                priority or PriorityClass(),
                gang,
                is_replaced=manifest.kind is not POD,
                is_brief=is_brief,
            )
            remarks = said if priority else (*said, _UNKNOWN_CLASS)
            pod = PlannedPod(*head, "pending", "", remarks, verdict.info.request)
            waiting = None if only else as_waiting(replicas, ticket, self._config)
            pods.append(pod._replace(key=self._turns.submit(ticket), waiting=waiting))
        return pods

    def _gang_of(self, manifest: Manifest, template: dict[str, Any]) -> Gang | None:
        gang = gang_of(template, self._namespace_of(manifest).name)
        if gang and gang.name == ITS_JOBS:  # Volcano's controller makes the PodGroup.
            gang = gang._replace(name=f"{manifest.name}-{id(manifest)}")
            least = field_at(manifest.document.value, ("spec", "minAvailable"))
            everyone = sum(each.how_many or 0 for each in manifest.workload.replicas)
            self._turns.sizes[gang] = max(
                1, least if least and isinstance(least, int) else everyone
            )
        return gang

    def _names(self, replicas: Replicas) -> list[tuple[str, str]]:
        """Each pod's name, and the one node that it is made for, if there is one."""
        if replicas.how_many is not None:
            return [(f"{replicas.name}-{index}", "") for index in range(replicas.how_many)]
        if replicas.kind is POD:
            return [(replicas.name, "")]
        # A DaemonSet's controller goes by the template as it is written.
        template = field_at(replicas.document.value, replicas.kind.pod_path)
        nodes = self._scheduler.selected_nodes(constraints_of(replicas, template))
        return [(f"{replicas.name}-{node}", node) for node in nodes]


def _makers(manifest: Manifest) -> Iterator[tuple[str, str]]:
    yield manifest.kind_name, manifest.name
    if manifest.resource:  # KServe makes its pods through a Deployment.
        yield from (("Deployment", replicas.name) for replicas in manifest.workload.replicas)


def _repeated(manifest: Manifest, first: Manifest) -> Iterator[str]:
    if first is not manifest and manifest.metadata.name:
        yield (
            f"{manifest.document.place()}: {manifest.kind_name} {manifest.name} is also at "
            f"{first.document.place()}; both are counted, but a cluster would keep one"
        )


def _booked_mib(pods: list[PlannedPod]) -> int:
    return sum(
        piece.memory_mib for pod in pods if pod.assignment for piece in pod.assignment.slices
    )
