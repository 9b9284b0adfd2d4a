"""The table of checks."""

from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.findings import Check, Findings
from aliquot.tools.doctor import control, drivers, plugins, versions
from aliquot.tools.doctor.agents import agents
from aliquot.tools.doctor.bookings import bookings
from aliquot.tools.doctor.certificate import certificate
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.objects import objects
from aliquot.tools.doctor.verdicts import Judge, Verdict, as_check, on_each_node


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
    _Entry("webhook", control.webhook, is_about_control=True),
    _Entry("certificate", certificate, ("webhooks",), is_about_control=True),
    _Entry("leader", control.leader, ("lease",), is_about_control=True),
    _Entry("agents", agents, ("own_pods",)),
    _Entry("books", bookings, ("pods",)),
    _Entry("objects", objects, ("pods", "quotas"), is_about_control=True),
)


def diagnose(facts: Facts, smoke: Findings | None = None) -> Findings:
    checks = [_check(entry, facts) for entry in CHECKS]
    if smoke is None:
        return Findings(simulated=facts.is_simulated, checks=tuple(checks))
    checks += smoke.checks or [as_check("smoke", [])]
    return Findings(simulated=facts.is_simulated or smoke.simulated, checks=tuple(checks))


def _check(entry: _Entry, facts: Facts) -> Check:
    return as_check(entry.id, _obstacles(entry, facts) or entry.judge(facts))


def _obstacles(entry: _Entry, facts: Facts) -> Sequence[Verdict]:
    if denied := [facts.denied[name] for name in entry.needs if name in facts.denied]:
        return [Verdict("not-tested", f"It could not be read: {denied[0]}")]
    if entry.is_about_control and not facts.has_control:
        return [Verdict("not-tested", f"No control is installed in {facts.own_namespace}")]
    return []
