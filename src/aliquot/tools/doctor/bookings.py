"""The bookings in the API, against the cards that exist and what the agents see on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aliquot.kube.client import Object
from aliquot.kube.objects import skipped
from aliquot.model.config import Config
from aliquot.model.inventory import Inventory
from aliquot.model.pod import LivePod
from aliquot.placement.filter.fit import overbooked_gpu
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.verdicts import Verdict, command


def bookings(facts: Facts) -> Iterator[Verdict]:
    placed = defaultdict(list)
    for pod in facts.pods:
        if pod.node and pod.request and not pod.finished:
            placed[pod.node].append(pod)
    for node in facts.nodes:
        if node.published and not node.published.gpus and node.problem:
            yield Verdict("not-tested", "its Inventory cannot be read", about=node.name)
            continue
        pods = placed[node.name]
        found = [*_against_inventory(pods, node.published), *_against_use(pods, node, facts)]
        if not found and node.usage:
            found = [Verdict("pass", "the bookings agree with the cards and their use")]
        elif node.is_ours and not node.usage:
            found += [Verdict("not-tested", "its agent gave no account of what is in use")]
        yield from (verdict._replace(about=node.name) for verdict in found)


def _against_inventory(pods: Sequence[LivePod], inventory: Inventory | None) -> Iterator[Verdict]:
    earlier: list[LivePod] = []
    for pod in pods:
        if problem := _why_unsound(pod, earlier, inventory):
            delete = command("kubectl", "delete", "pod", pod.name, "-n", pod.namespace)
            yield Verdict("fail", f"{_named(pod)} {problem}", f"have it made anew{delete}")
        else:
            earlier.append(pod)


def _why_unsound(pod: LivePod, others: list[LivePod], inventory: Inventory | None) -> str | None:
    if pod.assignment is None:
        return "is on the node without an Assignment that this release can read"
    if inventory is None:
        return "has a booking, but no agent has reported cards there"
    for piece in pod.assignment.slices:
        found = pod.enforcement_of(piece.container, inventory)
        if not inventory.gpu(piece.uuid):
            return f"has booked {piece.uuid}, which the node no longer has"
        if found and not found.limiter:
            return f"runs without the limiter: {found.problem}"
    if gpu := overbooked_gpu(
        pod.assignment, filter(None, (p.assignment for p in others)), inventory
    ):
        return f"has booked more of GPU {gpu.label} than the others there leave"
    return None


def _against_use(pods: Sequence[LivePod], node: NodeFacts, facts: Facts) -> Iterator[Verdict]:
    if not node.usage:
        return
    tolerance_mib = (facts.config or Config()).guard_tolerance_mib
    for card in node.usage["gpus"]:
        for tenant in card["tenants"]:
            yield from _judge_tenant(tenant, card["index"], tolerance_mib)
    known = {tenant["uid"] for card in node.usage["gpus"] for tenant in card["tenants"]}
    for pod in pods:
        steady = {name for name, container in pod.running if container in facts.still_running}
        slices = pod.assignment.slices if pod.assignment else ()
        if pod.key not in known and any(piece.container in steady for piece in slices):
            seen = f"{_named(pod)} runs with a booking that the agent does not know"
            yield Verdict("fail", seen, "restart the agent, which then lists its pods afresh")


def _judge_tenant(tenant: Object, gpu: int, tolerance_mib: int) -> Iterator[Verdict]:
    name = "/".join(filter(None, (tenant["namespace"], tenant["name"])))
    used, booked = tenant["usedMiB"] or 0, tenant["bookedMiB"]
    holds = f"{name} holds {used} MiB of GPU {gpu}"
    if tenant["mode"] == "unbooked" and used:
        fix = "have it ask for a GPU, or take away its privileges"
        yield Verdict("fail", f"{holds}, and has booked none", fix)
    elif tenant["mode"] == "unmanaged" and used > tolerance_mib:
        fix = "end what runs outside Kubernetes; until then, its memory is not sold"
        yield Verdict("warn", f"{holds}, outside any pod", fix)
    elif booked and used > booked + tolerance_mib:
        fix = "give it a larger slice, or let the guard enforce"
        yield Verdict("warn", f"{holds}, and has booked {booked}", fix)


def _named(pod: LivePod) -> str:
    return f"{pod.namespace}/{pod.name}"


def objects(facts: Facts) -> Iterator[Verdict]:
    """Whether all that the bookings rest on can be read."""
    problems = skipped(facts.pods, facts.quotas, facts.nodes)
    problems += filter(None, (*(n.endpoint_problem for n in facts.nodes), facts.config_problem))
    for problem in problems:
        yield Verdict("warn", problem, "mend or delete each; the servers recover by themselves")
    if not problems:
        yield Verdict("pass", "Every GPU pod, GPU node and quota can be read")
