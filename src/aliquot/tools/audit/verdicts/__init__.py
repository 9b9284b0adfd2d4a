"""From an audit's facts to its checks. Nothing here does input or output."""

from aliquot.model.findings import Check
from aliquot.probes.audit.facts import Facts, Stranger
from aliquot.tools.audit.verdicts import driver, hardware, limit, residue, visibility


def judge(facts: Facts, stranger: Stranger | None) -> tuple[Check, ...]:
    return (
        residue.in_memory(facts.residue),
        residue.on_chip(facts.on_chip),
        driver.scrub_setting(facts.parameters),
        residue.rotation(facts.rotation),
        limit.memory_limit(facts.limits),
        visibility.visibility(facts.sight, stranger),
        driver.surface(facts.surface, facts.parameters),
        hardware.hardware(facts.target),
    )
