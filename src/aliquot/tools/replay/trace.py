"""Traces in the columns of Alibaba's GPU-sharing trace, and the order in which to replay them."""

import random
from functools import cache
from typing import NamedTuple

from aliquot.model.errors import BadInputError
from aliquot.model.grant import MAX_GPUS
from aliquot.model.host import Host
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.quantity import SMALLEST_SLICE_MIB
from aliquot.model.request import Ask, Choice, ContainerRequest, Request
from aliquot.tools.files.cluster_file import MOST_GPUS_OF_A_KIND
from aliquot.tools.replay.sheets import ANY, Row, read_rows

WHOLE = 1000
# A trace gives no sizes. On a card of this one, no thousandth is rounded.
_CARD_MIB = WHOLE * SMALLEST_SLICE_MIB
_HOST = "cpu_milli", "memory_mib"
# They tell 12.000 from twelve where a file does not. No GPU node has less than a core or a GiB.
_OF_NODES = dict.fromkeys(_HOST, ANY[1000:]) | {"gpu": range(MOST_GPUS_OF_A_KIND + 1)}
_OF_PODS = dict.fromkeys(_HOST, ANY) | {
    "num_gpu": range(MAX_GPUS + 1),
    "gpu_milli": range(WHOLE + 1),
}
_TIMES = dict.fromkeys(("creation_time", "deletion_time"), ANY)


class TraceNode(NamedTuple):
    name: str
    host: Host
    inventory: Inventory


class TracePod(NamedTuple):
    name: str
    host: Host
    request: Request | None
    gpu_milli: int  # of all its cards together
    created_at: int = 0
    seconds: int = 0  # until it was deleted


def read_nodes(file: str) -> list[TraceNode]:
    nodes: dict[str, TraceNode] = {}
    for row in read_rows(file, "sn", _OF_NODES, ("model",)):
        name, model = row.name("sn"), _exactly(row.text("model"))
        if name in nodes:
            raise row.error("sn", "is there twice; give each node a name of its own")
        gpus = (
            Gpu(uuid=f"{name}/{index}", index=index, model=model, memory_mib=_CARD_MIB)
            for index in range(row.number("gpu", MOST_GPUS_OF_A_KIND))
        )
        nodes[name] = TraceNode(name, _host(row), Inventory(gpus=tuple(gpus)))
    if not capacity_milli(list(nodes.values())):
        raise BadInputError(f"{file}: no node has a GPU; check the column gpu")
    return list(nodes.values())


def read_pods(file: str) -> list[TracePod]:
    return list(map(_pod, read_rows(file, "name", _OF_PODS, ("gpu_spec",))))


def read_timed_pods(file: str) -> list[TracePod]:
    return list(map(_timed_pod, read_rows(file, "name", _OF_PODS | _TIMES, ("gpu_spec",))))


def capacity_milli(nodes: list[TraceNode]) -> int:
    return WHOLE * sum(len(node.inventory.gpus) for node in nodes)


def to_capacity(pods: list[TracePod], nodes: list[TraceNode], seed: int) -> list[TracePod]:
    """Shuffled, and then cut or filled with random repeats until every GPU is asked for."""
    if not any(pod.request for pod in pods):
        raise BadInputError("no pod asks for a GPU, so none can fill the cluster; drop --seed")
    chance = random.Random(seed)
    shuffled, missing = chance.sample(pods, len(pods)), capacity_milli(nodes)
    arrivals: list[TracePod] = []
    while missing > 0:
        number = len(arrivals)
        pod = shuffled[number] if number < len(pods) else chance.choice(pods)
        arrivals.append(pod if number < len(pods) else pod._replace(name=f"{pod.name}-{number}"))
        missing -= pod.gpu_milli
    return arrivals


def _host(row: Row) -> Host:
    return Host(*map(row.number, _HOST))


def _pod(row: Row) -> TracePod:
    gpus, share = row.number("num_gpu", MAX_GPUS), row.number("gpu_milli", WHOLE)
    if gpus and not share:
        raise row.error("gpu_milli", f"is nothing of a GPU; write 1 to {WHOLE}, or num_gpu 0")
    if share and not gpus:
        raise row.error("num_gpu", "is no GPU, but gpu_milli asks for part of one; write 1")
    request = _request(gpus, share, row.text("gpu_spec")) if gpus else None
    return TracePod(row.name("name"), _host(row), request, gpus * share)


def _timed_pod(row: Row) -> TracePod:
    created_at, deleted_at = map(row.number, _TIMES)
    if deleted_at < created_at:
        raise row.error("deletion_time", f"is before creation_time; write {created_at} or more")
    return _pod(row)._replace(created_at=created_at, seconds=deleted_at - created_at)


@cache
def _request(gpus: int, share: int, spec: str) -> Request:
    ask = Ask(gpus=gpus, memory_thousandths=None if share == WHOLE else share)
    models = tuple(sorted({_exactly(model) for model in spec.split("|") if model.strip()}))
    wanted = ContainerRequest(name="main", form="trace", ask=ask)
    return Request(containers=(wanted,), choice=Choice(models=models))


def _exactly(model: str) -> str:
    """A Request names a model by any part of it, but a trace's A10 is no A100."""
    return f"<{model.strip()}>"
