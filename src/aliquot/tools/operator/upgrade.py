"""Moves one pool to a driver version, tests it, and moves it back if it fails."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec import structs

from aliquot.model.codec import Value, decode, encode
from aliquot.model.errors import BadInputError, FormatError, UnavailableError
from aliquot.model.findings import Findings
from aliquot.model.names import PREFIX
from aliquot.model.operator import SKIP_UPGRADE, UPGRADE_DONE, UPGRADE_STATE
from aliquot.model.podspec import field_at
from aliquot.model.validation import suggestion
from aliquot.tools.operator.change import Change, Outcome, StalledError
from aliquot.tools.operator.edits import annotation
from aliquot.tools.operator.fips import require_listed_image
from aliquot.tools.operator.health import pending_on
from aliquot.tools.operator.nodes import Choice, Node, read_nodes
from aliquot.tools.operator.pools import Pool, read_pools
from aliquot.tools.operator.rollout import Rollout
from aliquot.tools.operator.survey import Survey, is_enabled, take_survey
from aliquot.tools.render.text import Report

RECORD = annotation(PREFIX + "driver-upgrade")
_VERSION = ("spec", "version")
_UNTESTED = Findings(simulated=False, checks=())

Smoke = Callable[[Sequence[str]], Awaitable[Findings]]


class Upgrade(Value, frozen=True, kw_only=True):
    """On the pool, from the first write until the last."""

    old: str
    new: str
    failure: str = ""  # once it is being rolled back


async def upgrade_driver(
    change: Change, name: str, version: str, fips_images: Sequence[str], smoke: Smoke
) -> Report:
    survey = await take_survey(change.client)
    pool = chosen_pool(survey, await read_pools(change.client, survey), name)
    nodes = [node for node in await read_nodes(change.client, Choice()) if pool.has(node)]
    upgrade = under_way(pool, version) or new_upgrade(change, survey, pool, nodes, version)
    if not upgrade.failure and upgrade.new != upgrade.old:
        await require_listed_image(change.client, pool, nodes, upgrade.new, fips_images)
    await smoke([])  # A mistyped namespace must not cost an upgrade and its rollback.
    run = _Run(change, pool, [node.name for node in nodes], smoke)
    outcome, reason = await (run.back(upgrade) if upgrade.failure else run.forward(upgrade))
    return change.report(outcome, reason) | run.findings.as_report()


@dataclass
class _Run:
    change: Change
    pool: Pool
    nodes: list[str]
    smoke: Smoke
    findings: Findings = _UNTESTED

    async def forward(self, upgrade: Upgrade) -> tuple[Outcome, str]:
        change, is_change = self.change, upgrade.old != upgrade.new
        await self._write(upgrade.new, upgrade if is_change else None)
        if change.dry_run:
            return "planned", ""
        try:
            await change.wait(Rollout(change, self.pool, upgrade.new).forward)
            self.findings = await self.smoke(self.nodes)
            for check in self.findings.checks:
                if check.status == "fail":
                    raise StalledError(f"{check.id} failed: {check.detail}")
        except StalledError as error:
            if not is_change:
                return "unfinished", str(error)
            return await self.back(structs.replace(upgrade, failure=str(error)))
        if not any(check.status == "pass" for check in self.findings.checks):
            return "unfinished", "no node could run the smoke test; mend that, and run this again"
        await self._write(upgrade.new, None)
        return "done", ""

    async def back(self, upgrade: Upgrade) -> tuple[Outcome, str]:
        change = self.change
        change.turn_back(f"rolling back to {upgrade.old}: {upgrade.failure}")
        await self._write(upgrade.old, upgrade)
        try:
            await change.wait(Rollout(change, self.pool, upgrade.old).back)
        except StalledError as error:
            return "unfinished", f"{upgrade.failure}; in the rollback, {error}; run this again"
        await self._write(upgrade.old, None)
        if not change.dry_run and (await self.smoke(self.nodes)).exit_status:
            change.note(f"the smoke test fails on {upgrade.old}, after the rollback")
        return "rolled-back", upgrade.failure

    async def _write(self, version: str, record: Upgrade | None) -> None:
        edit = self.pool.edit({_VERSION: version, RECORD: encode(record) if record else None})
        await self.change.write([edit])
        self.pool = self.pool._replace(raw=await self.change.client.get(edit.target.path))


def chosen_pool(survey: Survey, pools: list[Pool], name: str) -> Pool:
    if not is_enabled(survey.policy, "driver"):
        raise UnavailableError(
            "there are no NVIDIADriver pools, because the GPU Operator does not manage the driver "
            "here (driver.enabled is false); upgrade it with the nodes' image"
        )
    if not pools:
        raise UnavailableError(
            "there are no NVIDIADriver pools, so a new version would go to every node at once; "
            "set the ClusterPolicy's driver.useNvidiaDriverCRD, and make one for each pool"
        )
    named = {pool.name: pool for pool in pools}
    if name not in named:
        raise BadInputError(f"there is no NVIDIADriver {name}; {suggestion(name, named)}")
    return named[name]


def under_way(pool: Pool, version: str) -> Upgrade | None:
    """A record no longer counts once somebody has set another version."""
    text = field_at(pool.raw, RECORD)
    try:
        upgrade = decode(text, Upgrade) if text else None
    except FormatError as error:
        raise FormatError(
            f"NVIDIADriver {pool.name}: annotation {RECORD[-1]}: {error}; remove the annotation"
        ) from error
    if upgrade is None or pool.version != (upgrade.old if upgrade.failure else upgrade.new):
        return None
    if version == upgrade.old:
        return structs.replace(upgrade, failure=upgrade.failure or f"{upgrade.new} was called off")
    if version != upgrade.new:
        raise BadInputError(
            f"the upgrade of {pool.name} from {upgrade.old} to {upgrade.new} is unfinished; "
            f"run this with one of those versions, or remove its annotation {RECORD[-1]}"
        )
    return upgrade


def new_upgrade(
    change: Change, survey: Survey, pool: Pool, nodes: list[Node], version: str
) -> Upgrade:
    if not nodes:
        raise UnavailableError(f"NVIDIADriver {pool.name} has no node; check its nodeSelector")
    if not (pool.version and pool.raw["spec"].get("repository")):
        raise UnavailableError(
            f"NVIDIADriver {pool.name} has its whole image in one field; "
            "give it a repository, an image and a version"
        )
    for node in nodes:
        if why := _why_not_upgradable(node):
            raise UnavailableError(f"{node.name} {why}")
    for problem in pending_on(survey, nodes):
        change.note(f"already before the upgrade, {problem}")
    if version != pool.version:
        change.note(f"the Operator evicts the GPU pods of {', '.join(n.name for n in nodes)}")
    return Upgrade(old=pool.version, new=version)


def _why_not_upgradable(node: Node) -> str | None:
    state = node.labels.get(UPGRADE_STATE)
    if not state:
        return f"has no label {UPGRADE_STATE}; turn upgradePolicy.autoUpgrade on"
    if node.labels.get(SKIP_UPGRADE) == "true":
        return f"has the label {SKIP_UPGRADE}, so the pool would never finish; remove it"
    if state != UPGRADE_DONE:
        return f"is in the state {state} of another upgrade; finish or mend that first"
    return None
