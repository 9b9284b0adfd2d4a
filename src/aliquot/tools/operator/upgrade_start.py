"""Whether a pool may be upgraded, and the record that lets an upgrade be resumed."""

from msgspec import structs

from aliquot.model.codec import Value, decode
from aliquot.model.errors import BadInputError, FormatError, UnavailableError
from aliquot.model.names import PREFIX
from aliquot.model.operator import SKIP_UPGRADE, UPGRADE_DONE, UPGRADE_STATE
from aliquot.model.podspec import field_at
from aliquot.model.validation import suggestion
from aliquot.tools.operator.change import Change
from aliquot.tools.operator.edits import annotation
from aliquot.tools.operator.health import pending_on
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.pools import Pool
from aliquot.tools.operator.survey import Survey, is_enabled

RECORD = annotation(PREFIX + "driver-upgrade")


class Upgrade(Value, frozen=True, kw_only=True):
    """On the pool, from the first write until the last."""

    old: str
    new: str
    failure: str = ""  # once it is being rolled back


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
