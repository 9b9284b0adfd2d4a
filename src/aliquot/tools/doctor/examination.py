"""One run of `doctor` on a cluster."""

from aliquot.kube.client import Client
from aliquot.model.findings import Findings
from aliquot.tools.doctor.gathering import Scope, chosen_nodes, gather
from aliquot.tools.doctor.report import diagnose
from aliquot.tools.doctor.support import collect
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import tell
from aliquot.tools.smoke.nodes import smoke_test


async def examine(
    client: Client, scope: Scope, smoke: PodSettings | None, for_support: bool
) -> tuple[Findings, dict[str, str]]:
    """The report and, if asked for, the files of a support archive.

    The smoke test comes first, because the other checks learn from it and from what it sets off.
    """
    tried, passed = None, []
    if smoke:
        nodes = [node.name for node in await chosen_nodes(client, scope.nodes)]
        tried = await smoke_test(client, nodes, smoke, scope.own_namespace, tell)
        passed = [n for n, check in zip(nodes, tried.checks, strict=True) if check.status == "pass"]
    facts = await gather(client, scope, passed)
    findings = diagnose(facts, tried)
    return findings, await collect(client, facts, findings) if for_support else {}
