"""`inspect --offers` and `--quota`, either or both, as one report."""

from typing import NamedTuple, cast

from aliquot.kube.client import ApiError, Client
from aliquot.kube.snapshot import read_bookings, read_quota_bookings
from aliquot.model.errors import UnavailableError
from aliquot.placement.placer import Placer
from aliquot.queries.bookings import chosen_nodes
from aliquot.queries.offers import Offers, offers_report
from aliquot.queries.quota import quota_use
from aliquot.tools.inspect.offers import offers_markdown, offers_text
from aliquot.tools.inspect.quota import quota_text
from aliquot.tools.render.output import print_notes
from aliquot.tools.render.text import Report, sections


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
        report |= offers_report(map(Placer.of(cluster).ledger.node, names), cluster.config)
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


def allowances_text(report: Report, in_markdown: bool) -> list[str]:
    offers = offers_markdown if in_markdown else offers_text
    return sections(
        offers(cast(Offers, report)) if "offers" in report else [],
        quota_text(report["quotas"]) if "quotas" in report else [],
    )
