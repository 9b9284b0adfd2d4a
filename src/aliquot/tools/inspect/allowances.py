"""`inspect --offers` and `--quota`, either or both, as one report."""

from typing import NamedTuple, cast

from aliquot.kube.client import ApiError, Client, Ignoring
from aliquot.kube.pod_groups import read_sizes
from aliquot.kube.snapshot import read_bookings, read_cluster, read_quota_bookings
from aliquot.model.cluster import Cluster
from aliquot.model.cordon import cordon_notes
from aliquot.model.errors import UnavailableError
from aliquot.model.keys import MEMORY
from aliquot.placement.placer import Placer
from aliquot.queries.bookings import chosen_nodes
from aliquot.queries.kept_room import keep_room
from aliquot.queries.offers import Offers, offers_report
from aliquot.queries.quota import QuotaUse, quota_use
from aliquot.tools.render.output import print_notes
from aliquot.tools.render.text import Report, bar, markdown_table, sections, table

_OFFER_COLUMNS = ["Model", "Resource", "Cards", "Slices per card", "MiB per slice", "Free"]
_BAR_WIDTH = 20


class Parts(NamedTuple):
    offers: bool
    quotas: bool
    node: str | None
    namespace: str | None


async def fetch_allowances(client: Client, parts: Parts, own_namespace: str) -> Report:
    report: Report = {}
    skipped: set[str] = set()
    if parts.offers:
        cluster = await read_bookings(client, own_namespace)
        names = chosen_nodes([node.name for node in cluster.nodes], parts.node)
        if cluster.config.nvidia_gpu == "ignore":
            print_notes(["nvidiaGpu is ignore, so aliquot serves none of NVIDIA's names"])
            names = []
        chosen = set(names)
        shown = [node for node in cluster.nodes if node.name in chosen]
        print_notes(cordon_notes(shown))
        closed = {node.name for node in shown if node.is_cordoned}
        placer = await _with_kept_room(client, cluster, own_namespace)
        report |= offers_report(map(placer.ledger.node, names), cluster.config, closed)
        skipped.update(cluster.skipped)
    if parts.quotas:
        try:
            cluster = await read_quota_bookings(client, own_namespace, parts.namespace)
        except ApiError as error:
            if error.status != 403 or parts.namespace:
                raise
            raise UnavailableError(f"{error}, or name your own namespace with -n") from error
        report["quotas"] = list(map(quota_use, Placer.of(cluster).quotas.standings()))
        skipped.update(cluster.skipped)
    return report | {"skipped": sorted(skipped)}


async def _with_kept_room(client: Client, booked: Cluster, own_namespace: str) -> Placer:
    """What is kept for pods that wait is not free. To work that out takes more rights."""
    if any(pod.is_queued for pod in booked.queued):
        with Ignoring(403):
            cluster = await read_cluster(client, own_namespace)
            cluster = cluster._replace(gang_sizes=await read_sizes(client))
            keep_room(cluster, placer := Placer.of(cluster))
            return placer
        print_notes(["some of the free room may be kept for pods that wait; see `aliquot why`"])
    return Placer.of(booked)


def allowances_text(report: Report, in_markdown: bool) -> list[str]:
    return sections(
        offers_text(cast(Offers, report), in_markdown) if "offers" in report else [],
        quota_text(report["quotas"]) if "quotas" in report else [],
    )


def offers_text(report: Offers, in_markdown: bool = False) -> list[str]:
    rows = [
        [
            offer["model"] + " (simulated)" * report["simulated"],
            *(offer["resource"], offer["cards"], offer["slicesPerCard"], offer["sliceMiB"]),
            f"{offer['free']} of {offer['total']}",
        ]
        for offer in report["offers"]
    ]
    if not rows:
        return ["Nothing is on offer under NVIDIA's names."]
    if not in_markdown:
        return table([[column.upper() for column in _OFFER_COLUMNS], *rows])
    closing = f"Ask under `resources.limits`, or for any other size with `{MEMORY}`."
    return [*markdown_table(_OFFER_COLUMNS, rows), "", closing]


def quota_text(quotas: list[QuotaUse]) -> list[str]:
    rows = [
        [
            *(quota["namespace"], quota["name"], quota["key"]),
            f"{quota['used']}/{quota['hard']} {quota['unit']}",
            bar([("#", quota["used"])], quota["hard"], _BAR_WIDTH),
        ]
        for quota in quotas
    ]
    if not rows:
        return ["No ResourceQuota limits GPUs."]
    return table([["NAMESPACE", "QUOTA", "KEY", "USED", ""], *rows])
