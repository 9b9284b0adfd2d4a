"""The free GPU that cannot be used, because pods without one have its node's CPU or memory."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from aliquot.model import names
from aliquot.model.config import Config
from aliquot.model.host import Host
from aliquot.placement.state.ledger import Ledger, NodeInfo
from aliquot.placement.state.load import pod_load
from aliquot.tools.doctor.facts import Facts, NodeFacts
from aliquot.tools.doctor.verdicts import Verdict, command
from aliquot.tools.render.text import first_few

LEAST_CARDS = 0.05  # on a node, to be worth a word

_OR_STEER = (
    f"where they must run on GPU nodes, `schedulerName: {names.SCHEDULER}` has them placed where "
    "they strand the least, but they then wait while aliquot's scheduler is down"
)


class _Usual(NamedTuple):
    """The mean of the GPU pods that run."""

    cards: float
    host: tuple[float, ...]

    def cards_fed_by(self, left: Host, free_cards: float) -> float:
        pods = (max(0, has) // needs for has, needs in zip(left, self.host, strict=True) if needs)
        return min([free_cards, *(count * self.cards for count in pods)])


def stranded(facts: Facts) -> Iterator[Verdict]:
    nodes = {node.name: node for node in facts.nodes if node.inventory}
    if not nodes:
        return
    guests = [pod for pod in facts.other_pods if pod.node in nodes and pod.could_move]
    ledger = _ledger(facts, list(nodes.values()))
    usual = _usual_pod(facts, ledger)
    if guests and not usual:
        yield Verdict("not-tested", "No GPU pod runs yet, to show how much CPU a card needs")
    elif usual and (lost := _lost_cards(facts, nodes, ledger, usual)):
        cards = sum(len({gpu.index for gpu in node.gpus}) for node in nodes.values())
        by_node = [f"{name} {_amount(count)}" for name, count in lost.items()]
        namespaces = Counter(pod.namespace for pod in guests if pod.node in lost)
        by_namespace = [f"{name} {count}" for name, count in namespaces.most_common()]
        seen = (
            f"Pods without a GPU strand {_amount(sum(lost.values()))} of {cards} cards: they leave "
            f"too little for the mean GPU pod, of {_amount(usual.host[0] / 1000)} CPUs and "
            f"{usual.host[1]:.0f} MiB. Cards by node: {first_few(by_node)}. "
            f"Such pods by namespace: {first_few(by_namespace)}"
        )
        yield Verdict("warn", seen, _fix(list(nodes.values()), facts.config or Config()))
    else:
        yield Verdict("pass", "Pods without a GPU strand no card")


def _lost_cards(
    facts: Facts, nodes: Mapping[str, NodeFacts], ledger: Ledger, usual: _Usual
) -> dict[str, float]:
    """By node, the most first: what could be used if those pods were elsewhere."""
    left = {name: node.capacity.host for name, node in nodes.items()}
    theirs = dict.fromkeys(nodes, Host())
    for pod in facts.pods:
        if pod.node in nodes and not pod.finished:
            left[pod.node] = left[pod.node].plus(pod.host, -1)
    for other in facts.other_pods:
        if other.node in nodes:
            left[other.node] = left[other.node].plus(other.host, -1)
            theirs[other.node] = theirs[other.node].plus(other.host, other.could_move)
    lost = {}
    for name, node in nodes.items():
        free = 0 if node.is_cordoned else _free_cards(ledger.node(name))
        without = usual.cards_fed_by(left[name].plus(theirs[name]), free)
        lost[name] = without - usual.cards_fed_by(left[name], free)
    ranked = sorted(lost.items(), key=lambda pair: -pair[1])
    return {name: cards for name, cards in ranked if cards >= LEAST_CARDS}


def _ledger(facts: Facts, nodes: Sequence[NodeFacts]) -> Ledger:
    ledger = Ledger()
    for node in nodes:
        ledger.set_inventory(node.name, node.inventory)
    for pod in facts.pods:
        if pod.holds_gpus:
            ledger.book(pod.key, pod.node, pod.assignment)
    return ledger


def _usual_pod(facts: Facts, ledger: Ledger) -> _Usual | None:
    shares, hosts = [], []
    for pod in facts.pods:
        if pod.holds_gpus and pod.assignment:
            sizes = {gpu.uuid: gpu.card_mib for gpu in ledger.node(pod.node).gpus}
            sizes |= {
                piece.uuid: piece.card_mib for piece in pod.assignment.slices if piece.card_mib
            }
            loads = pod_load(pod.assignment.slices).items()
            if share := sum(load.memory_mib / sizes[u] for u, load in loads if sizes.get(u)):
                shares.append(share)
                hosts.append(pod.host)
    return _Usual(fmean(shares), tuple(map(fmean, zip(*hosts, strict=True)))) if shares else None


def _free_cards(node: NodeInfo) -> float:
    gpus = () if node.why_closed() else node.layout.offered_gpus
    return sum(node.free_mib(gpu) / gpu.card_mib for gpu in gpus)


def _amount(number: float) -> str:
    return f"{round(number, 2):g}"


def _fix(nodes: Sequence[NodeFacts], config: Config) -> str:
    """On all GPU nodes, or those pods would only move to the next."""
    keys = (each for each in config.tolerations if each.key and each.effect in ("", "NoSchedule"))
    if (toleration := next(keys, None)) is None:
        return (
            f"taint the GPU nodes, and list that taint in the config's `tolerations`; {_OR_STEER}"
        )
    key = toleration.key
    plain = [node.name for node in nodes if all(taint.key != key for taint in node.taints)]
    if not plain:
        return f"take the toleration of {key} from those pods, and create them anew; {_OR_STEER}"
    value = "present" if toleration.operator == "Exists" else toleration.value
    return (
        f"{_OR_STEER}. Better, if other nodes have room for them: taint the GPU nodes, which GPU "
        "pods tolerate, and then restart those pods"
        + command("kubectl", "taint", "nodes", *plain, f"{key}={value}:NoSchedule")
    )
