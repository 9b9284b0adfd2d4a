"""The table of checks, and one run of them on a cluster."""

from collections.abc import Iterable
from typing import NamedTuple

from aliquot.kube.client import Client
from aliquot.model.findings import Findings
from aliquot.tools.doctor import control, drivers, plugins, versions
from aliquot.tools.doctor.agents import agents
from aliquot.tools.doctor.bookings import bookings, objects
from aliquot.tools.doctor.certificate import certificate
from aliquot.tools.doctor.claims import claims
from aliquot.tools.doctor.console import console
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.gathering import Scope, chosen_nodes, gather
from aliquot.tools.doctor.kueue import kueue
from aliquot.tools.doctor.stranded import stranded
from aliquot.tools.doctor.support import collect
from aliquot.tools.doctor.verdicts import Judge, Verdict, as_check, on_each_node
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import tell
from aliquot.tools.smoke.nodes import smoke_test


class _Entry(NamedTuple):
    id: str
    judge: Judge
    needs: tuple[str, ...] = ()  # the facts without which it would mislead
    is_about_control: bool = False


CHECKS = (
    _Entry("kubernetes", versions.kubernetes),
    _Entry("gpu-nodes", plugins.gpu_nodes),
    _Entry("runtime-cdi", on_each_node(versions.runtime_cdi)),
    _Entry("base-cdi-spec", on_each_node(versions.base_cdi_spec)),
    _Entry("driver", on_each_node(drivers.driver)),
    _Entry("vgpu-guest", on_each_node(drivers.vgpu_guest)),
    _Entry("cards", on_each_node(drivers.cards)),
    _Entry("other-plugins", plugins.other_plugins),
    _Entry("autoscaler", plugins.autoscaler, ("autoscalers",)),
    _Entry("kueue", kueue, ("kueue",), is_about_control=True),
    _Entry("dra", claims, ("ticket_nodes", "has_device_class"), is_about_control=True),
    _Entry("webhook", control.webhook, is_about_control=True),
    _Entry("certificate", certificate, ("webhooks",), is_about_control=True),
    _Entry("leader", control.leader, ("lease",), is_about_control=True),
    _Entry("agents", agents, ("own_pods",)),
    _Entry("console", console, ("console",), is_about_control=True),
    _Entry("books", bookings, ("pods",)),
    _Entry("stranded", stranded, ("pods", "other_pods")),
    _Entry("objects", objects, ("pods", "quotas"), is_about_control=True),
)


def diagnose(facts: Facts, smoke: Findings | None = None) -> Findings:
    checks = [as_check(entry.id, _verdicts(entry, facts)) for entry in CHECKS]
    if smoke is None:
        return Findings(simulated=facts.is_simulated, checks=tuple(checks))
    checks += smoke.checks or [as_check("smoke", [])]
    return Findings(simulated=facts.is_simulated or smoke.simulated, checks=tuple(checks))


def _verdicts(entry: _Entry, facts: Facts) -> Iterable[Verdict]:
    if denied := [facts.denied[name] for name in entry.needs if name in facts.denied]:
        return [Verdict("not-tested", f"It could not be read: {denied[0]}")]
    if entry.is_about_control and not facts.has_control:
        return [Verdict("not-tested", f"No control is installed in {facts.own_namespace}")]
    return entry.judge(facts)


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
