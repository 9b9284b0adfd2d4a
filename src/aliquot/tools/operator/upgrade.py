"""Moves one pool to a driver version, tests it, and moves it back if it fails."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec import structs

from aliquot.model.codec import encode
from aliquot.model.findings import Findings
from aliquot.tools.operator.change import Change, Outcome, StalledError
from aliquot.tools.operator.fips import require_listed_image
from aliquot.tools.operator.nodes import Choice, read_nodes
from aliquot.tools.operator.pools import Pool, read_pools
from aliquot.tools.operator.rollout import Rollout
from aliquot.tools.operator.survey import take_survey
from aliquot.tools.operator.upgrade_start import (
    RECORD,
    Upgrade,
    chosen_pool,
    new_upgrade,
    under_way,
)
from aliquot.tools.pods.settings import PodSettings
from aliquot.tools.render.output import warn
from aliquot.tools.render.text import Report
from aliquot.tools.smoke.nodes import smoke_test

_VERSION = ("spec", "version")

Smoke = Callable[[Sequence[str]], Awaitable[Findings]]


class Order(NamedTuple):
    pool: str
    version: str
    fips_images: Sequence[str]
    smoke_pod: PodSettings
    own_namespace: str


async def upgrade_driver(change: Change, order: Order) -> Report:
    async def smoke(nodes: Sequence[str]) -> Findings:
        return await smoke_test(change.client, nodes, order.smoke_pod, order.own_namespace, warn)

    survey = await take_survey(change.client)
    pool = chosen_pool(survey, await read_pools(change.client, survey), order.pool)
    nodes = [node for node in await read_nodes(change.client, Choice()) if pool.has(node)]
    upgrade = under_way(pool, order.version) or new_upgrade(
        change, survey, pool, nodes, order.version
    )
    if not upgrade.failure and upgrade.new != upgrade.old:
        await require_listed_image(change.client, pool, nodes, upgrade.new, order.fips_images)
    await smoke([])  # A mistyped namespace must not cost an upgrade and its rollback.
    run = _Run(change, pool, [node.name for node in nodes], smoke)
    outcome, reason = await (run.back(upgrade) if upgrade.failure else run.forward(upgrade))
    return change.report(outcome, reason) | run.findings.as_report()


class _Run:
    def __init__(self, change: Change, pool: Pool, nodes: list[str], smoke: Smoke) -> None:
        self._change = change
        self._pool = pool
        self._nodes = nodes
        self._smoke = smoke
        self.findings = Findings(simulated=False, checks=())

    async def forward(self, upgrade: Upgrade) -> tuple[Outcome, str]:
        change, is_change = self._change, upgrade.old != upgrade.new
        await self._write(upgrade.new, upgrade if is_change else None)
        if change.dry_run:
            return "planned", ""
        try:
            await change.wait(Rollout(change, self._pool, upgrade.new).forward)
            self.findings = await self._smoke(self._nodes)
            _require_no_failure(self.findings)
        except StalledError as error:
            if not is_change:
                return "unfinished", str(error)
            return await self.back(structs.replace(upgrade, failure=str(error)))
        if not any(check.status == "pass" for check in self.findings.checks):
            return "unfinished", "no node could run the smoke test; mend that, and run this again"
        await self._write(upgrade.new, None)
        return "done", ""

    async def back(self, upgrade: Upgrade) -> tuple[Outcome, str]:
        change = self._change
        change.turn_back(f"rolling back to {upgrade.old}: {upgrade.failure}")
        await self._write(upgrade.old, upgrade)
        try:
            await change.wait(Rollout(change, self._pool, upgrade.old).back)
        except StalledError as error:
            return "unfinished", f"{upgrade.failure}; in the rollback, {error}; run this again"
        await self._write(upgrade.old, None)
        if not change.dry_run and (await self._smoke(self._nodes)).exit_status:
            change.note(f"the smoke test fails on {upgrade.old}, after the rollback")
        return "rolled-back", upgrade.failure

    async def _write(self, version: str, record: Upgrade | None) -> None:
        edit = self._pool.edit({_VERSION: version, RECORD: encode(record) if record else None})
        await self._change.write([edit])
        self._pool = self._pool._replace(raw=await self._change.client.get(edit.target.path))


def _require_no_failure(findings: Findings) -> None:
    for check in findings.checks:
        if check.status == "fail":
            raise StalledError(f"{check.id} failed: {check.detail}")
