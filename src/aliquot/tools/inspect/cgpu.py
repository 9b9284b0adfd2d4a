"""The layout of `kubectl inspect cgpu`, which users' scripts parse."""

from aliquot.model.cordon import cordon_text
from aliquot.model.quantity import MIB_PER_GIB
from aliquot.queries.bookings import BookedCard, BookedNode, Bookings
from aliquot.tools.render.slices import is_unenforced, pod_name
from aliquot.tools.render.text import table

_RULE = "-" * 46


def cgpu_text(report: Bookings, details: bool) -> list[str]:
    nodes = [node | {"gpus": _by_card(node["gpus"])} for node in report["nodes"]]
    body = [line for node in nodes for line in _details(node)] if details else _summary(nodes)
    booked, total = (sum(_usage(node["gpus"])[side] for node in nodes) for side in (0, 1))
    closing = f"{booked}/{total} ({_percent(booked, total)}%)"
    return [*body, *([] if details else [_RULE]), "Allocated/Total GPU Memory In Cluster:", closing]


def cordon_lines(report: Bookings) -> list[str]:
    """The layout has no place for these, so they are said beside it."""
    return [
        f"{node['name']}: {text}"
        for node in report["nodes"]
        if (
            text := cordon_text(
                [g["index"] for g in node["gpus"] if g["cordoned"]], node["cordoned"]
            )
        )
    ]


def _by_card(gpus: list[BookedCard]) -> list[BookedCard]:
    """The layout has no place for MIG instances, so they add up to their card."""
    cards: dict[int, BookedCard] = {}
    for gpu in gpus:
        card = cards.setdefault(gpu["index"], gpu | {"usableMiB": 0, "bookedMiB": 0, "pods": []})
        card["usableMiB"] += gpu["usableMiB"]
        card["bookedMiB"] += gpu["bookedMiB"]
        card["pods"] += gpu["pods"]
    return list(cards.values())


def _summary(nodes: list[BookedNode]) -> list[str]:
    width = max((len(node["gpus"]) for node in nodes), default=0)
    columns = (f"GPU{index}(Allocated/Total)" for index in range(width))
    rows = [["NAME", "IPADDRESS", *columns, "GPU Memory(GiB)"]]
    for node in nodes:
        cards = (_fraction(node["gpus"][index : index + 1]) for index in range(width))
        rows.append([node["name"], node["address"] or "-", *cards, _fraction(node["gpus"])])
    return table(rows)


def _details(node: BookedNode) -> list[str]:
    gpus = node["gpus"]
    by_pod: dict[tuple[str, str], list[int]] = {}
    for column, gpu in enumerate(gpus):
        for pod in gpu["pods"]:
            cells = by_pod.setdefault((pod["name"], pod["namespace"]), [0] * len(gpus))
            cells[column] += _whole_gib(pod["bookedMiB"], gpu)
    booked, total = _usage(gpus)
    padding = [""] * len(gpus)
    rows = [
        ["NAME", "NAMESPACE", *(f"GPU{index}(Allocated)" for index in range(len(gpus)))],
        *([*pod, *map(str, cells)] for pod, cells in sorted(by_pod.items())),
        ["Allocated :", f"{booked} ({_percent(booked, total)}%)", *padding],
        ["Total :", str(total), *padding],
    ]
    head = table([["NAME:", node["name"]], ["IPADDRESS:", node["address"] or "-"]])
    pods = (pod for gpu in gpus for pod in gpu["pods"] if any(map(is_unenforced, pod["slices"])))
    unenforced = sorted(set(map(pod_name, pods)))
    notes = [f"Unenforced: {', '.join(unenforced)}"] if unenforced else []
    return [*head, "", *table(rows), *notes, _RULE, ""]


def _usage(gpus: list[BookedCard]) -> tuple[int, int]:
    """GiB booked, and GiB in all."""
    booked = sum(_whole_gib(gpu["bookedMiB"], gpu) for gpu in gpus)
    return booked, sum(gpu["usableMiB"] // MIB_PER_GIB for gpu in gpus)


def _whole_gib(mib: int, gpu: BookedCard) -> int:
    """Scripts expect whole numbers. A part counts as one, but never past the card's total."""
    total = gpu["usableMiB"] // MIB_PER_GIB
    return min(-(-mib // MIB_PER_GIB), total)


def _fraction(gpus: list[BookedCard]) -> str:
    return "{}/{}".format(*_usage(gpus))


def _percent(booked: int, total: int) -> int:
    return 100 * booked // total if total else 0
