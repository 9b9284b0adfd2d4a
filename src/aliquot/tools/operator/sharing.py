"""Sets how NVIDIA's plugin shares some nodes' cards, and puts the old config back."""

from collections.abc import Callable

from aliquot.kube.client import Object
from aliquot.model import keys
from aliquot.model.errors import FormatError, UnavailableError
from aliquot.model.podspec import field_at
from aliquot.model.sharing import PROFILE_LABEL, PluginConfig
from aliquot.tools.operator import health, profiles
from aliquot.tools.operator.change import Change, StalledError
from aliquot.tools.operator.moving import Move
from aliquot.tools.operator.node_profiles import Profiled
from aliquot.tools.operator.nodes import Choice, Node, gpu_pods, read_nodes
from aliquot.tools.operator.profiles import Sharing, is_ours
from aliquot.tools.operator.survey import (
    CONFIG_DEFAULT,
    CONFIG_NAME,
    Survey,
    read_config_map,
    take_survey,
)
from aliquot.tools.render.text import Report

_PRODUCT_LABEL = "nvidia.com/gpu.product"


async def set_sharing(change: Change, choice: Choice, sharing: Sharing) -> Report:
    survey, nodes = await take_survey(change.client), await read_nodes(change.client, choice)
    wanted = {node.name: _profile_for(survey, node, sharing) for node in nodes}
    tried = {node: Profiled.of(node).trying(wanted[node.name][0]) for node in nodes}
    for node in nodes:
        if tried[node] != Profiled.of(node):
            await _require_no_pod_under_mps(change, survey, node, sharing.mps)
    if not field_at(survey.policy, CONFIG_NAME):
        others = [n for n in await read_nodes(change.client, Choice()) if n.name not in wanted]
        profiles.require_no_dormant_choice(survey, others)
        change.note("naming a ConfigMap restarts NVIDIA's plugin on every node; pods keep running")
    edits = profiles.adding(survey, await _config_map(change, survey), dict(wanted.values()))
    await change.write(edits + [tried[node].written_to(node) for node in nodes])
    if change.dry_run:
        return change.report()
    try:
        await change.wait(Move(change, nodes).unready)
    except StalledError as error:
        if all(each.fallen_back() == each for each in tried.values()):
            return change.report("unfinished", str(error))
        change.turn_back(f"putting the old config back: {error}")
        return await _end_with(change, nodes, Profiled.fallen_back, str(error))
    return await _end_with(change, nodes, Profiled.settled)


async def restore_sharing(change: Change, choice: Choice) -> Report:
    survey, nodes = await take_survey(change.client), await read_nodes(change.client, choice)
    for node in nodes:
        now = Profiled.of(node)
        if not is_ours(now.profile):
            change.note(f"{node.name} has no profile of `aliquot operator sharing`")
            continue
        name = now.restored().profile or field_at(survey.policy, CONFIG_DEFAULT)
        original = survey.profiles.named.get(name)
        to_mps = isinstance(original, PluginConfig) and bool(original.sharing.mps.resources)
        await _require_no_pod_under_mps(change, survey, node, to_mps)
    return await _end_with(change, nodes, Profiled.restored)


async def _config_map(change: Change, survey: Survey) -> Object | None:
    return await read_config_map(change.client, survey.namespace, survey.config_map_target.name)


async def _end_with(
    change: Change, chosen: list[Node], step: Callable[[Profiled], Profiled], failure: str = ""
) -> Report:
    """A profile is removed only once the plugins have left it."""
    nodes, names = await read_nodes(change.client, Choice()), {node.name for node in chosen}
    last = {n: step(Profiled.of(n)) for n in nodes if n.name in names}
    in_use = {name for n in nodes for name in (last.get(n) or _bystander(change, n)).needs}
    unready = Move(change, chosen).unready
    try:
        await change.write(each.written_to(node) for node, each in last.items())
        await change.wait(unready)
        survey = await take_survey(change.client)
        await change.write(profiles.tidying(survey, await _config_map(change, survey), in_use))
        await change.wait(unready)
    except StalledError as error:
        reason = f"{failure}; with the old config back, {error}" if failure else str(error)
        return change.report("unfinished", reason)
    return change.report("rolled-back" if failure else "done", failure)


def _bystander(change: Change, node: Node) -> Profiled:
    try:
        return Profiled.of(node)
    except FormatError as error:
        change.note(str(error))
        return Profiled(node.labels.get(PROFILE_LABEL, ""))


def _profile_for(survey: Survey, node: Node, sharing: Sharing) -> tuple[str, str]:
    devices = health.devices_of(node)
    if not health.is_under_nvidia(survey, node):
        raise UnavailableError(
            f"NVIDIA's plugin does not serve {node.name}; `release` it first, "
            "or give aliquot's agent a profile"
        )
    if not devices:
        raise UnavailableError(
            f"{node.name} has no label {health.COUNT_LABEL}, so no count can be expected of it; "
            "name a node on which GPU Feature Discovery runs"
        )
    has_mig = keys.NVIDIA_GPU not in devices or "-MIG-" in node.labels.get(_PRODUCT_LABEL, "")
    if sharing.mps and has_mig:
        raise UnavailableError(
            f"MPS does not serve the MIG instances of {node.name}; time-slice it"
        )
    return sharing.profile(health.config_of(survey, node), sorted({keys.NVIDIA_GPU, *devices}))


async def _require_no_pod_under_mps(
    change: Change, survey: Survey, node: Node, to_mps: bool
) -> None:
    if not to_mps and health.health_of(survey, node).sharing != "mps":
        return
    if pods := await gpu_pods(change.client, node):
        raise UnavailableError(
            f"this would start or stop the MPS daemon under {', '.join(pods)}; "
            f"drain {node.name} first"
        )
