"""One run of `doctor` on a cluster."""

from aliquot.kube.client import Client
from aliquot.kube.kubeconfig import ClusterChoice
from aliquot.model.findings import Findings
from aliquot.probes.pod_log import Tell
from aliquot.tools.doctor.facts import name_of
from aliquot.tools.doctor.gathering import Scope, chosen_nodes, gather
from aliquot.tools.doctor.leaving.reading import read_holdings
from aliquot.tools.doctor.leaving.report import leaving_report
from aliquot.tools.doctor.leaving.successors import Successor
from aliquot.tools.doctor.report import diagnose
from aliquot.tools.doctor.support import collect
from aliquot.tools.smoke.nodes import SmokeSettings, smoke_test


async def examine(
    cluster: ClusterChoice, scope: Scope, smoke: SmokeSettings | None, for_support: bool, tell: Tell
) -> tuple[Findings, dict[str, str]]:
    """The report and, if asked for, the files of a support archive.

    The smoke test comes first, because the other checks learn from it and from what it sets off.
    """
    async with Client(cluster) as client:
        tried, passed = None, []
        if smoke:
            nodes = list(map(name_of, await chosen_nodes(client, scope.nodes)))
            tried = await smoke_test(client, nodes, smoke, tell)
            passed = [
                n for n, check in zip(nodes, tried.checks, strict=True) if check.status == "pass"
            ]
        facts = await gather(client, scope, passed)
        findings = diagnose(facts, tried)
        return findings, await collect(client, facts, findings) if for_support else {}


async def examine_leaving(cluster: ClusterChoice, own_namespace: str, to: Successor) -> Findings:
    async with Client(cluster) as client:
        return leaving_report(await read_holdings(client, own_namespace), to)
