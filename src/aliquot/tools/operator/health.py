"""What a node should advertise, what it does, and what else keeps it from being ready."""

import re
from typing import NamedTuple

from aliquot.model import keys
from aliquot.model.errors import BadInputError
from aliquot.model.inventory import Offer
from aliquot.model.operator import DEPLOY_PLUGIN
from aliquot.model.podspec import field_at
from aliquot.model.sharing import PROFILE_LABEL, PluginConfig
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.survey import CONFIG_DEFAULT, CONFIG_NAME, Survey, is_enabled

STRATEGY_LABEL = "nvidia.com/gpu.sharing-strategy"
COUNT_LABEL = "nvidia.com/gpu.count"


class Health(NamedTuple):
    sharing: str  # as in STRATEGY_LABEL
    replicas: int
    expected: dict[str, int]
    advertised: dict[str, int]
    problems: list[str]


def profile_name(survey: Survey, node: Node) -> str:
    """Under the Operator, a node with neither label nor default gets no profile."""
    if not field_at(survey.policy, CONFIG_NAME):
        return ""
    return node.labels.get(PROFILE_LABEL) or field_at(survey.policy, CONFIG_DEFAULT) or ""


def config_of(survey: Survey, node: Node) -> PluginConfig:
    name = profile_name(survey, node)
    if name and not survey.profiles.named:
        raise BadInputError(f"{survey.profiles.source} is missing or empty; create it")
    return survey.profiles._replace(default=name).choose(node.labels) if name else PluginConfig()


def devices_of(node: Node) -> dict[str, int]:
    """By GPU Feature Discovery's labels. Under `mixed`, its count of cards includes those in MIG
    mode, so it does not say how many are whole."""
    counts = {
        found[1]: int(value)
        for key, value in sorted(node.labels.items())
        if (found := re.fullmatch(r"(nvidia\.com/(?:gpu|mig-.+))\.count", key)) and value.isdigit()
    }
    return {name: n for name, n in counts.items() if name != keys.NVIDIA_GPU} or counts


def is_under_nvidia(survey: Survey, node: Node) -> bool:
    is_turned_off = node.is_adopted or node.labels.get(DEPLOY_PLUGIN) == "false"
    return is_enabled(survey.policy, "devicePlugin") and not is_turned_off


def health_of(survey: Survey, node: Node) -> Health:
    health = _under_aliquot(node) if node.is_adopted else _under_nvidia(survey, node)
    problems = [f"{name} is not ready" for name in survey.unready_on(node)] + health.problems
    for resource, count in health.expected.items():
        if (advertised := health.advertised.get(resource, 0)) != count:
            problems.append(f"it advertises {advertised} {resource}, and {count} are expected")
    return health._replace(problems=problems)


def pending_on(survey: Survey, nodes: list[Node]) -> list[str]:
    return [f"{node.name}: {each}" for node in nodes for each in health_of(survey, node).problems]


def _under_nvidia(survey: Survey, node: Node) -> Health:
    advertised = node.from_other_plugins
    try:
        config = config_of(survey, node)
    except BadInputError as error:
        return Health("unknown", 1, {}, advertised, [str(error)])
    if not is_under_nvidia(survey, node):
        return Health("none", 1, {}, advertised, [])
    offers = [(config.offer_of(name), count) for name, count in devices_of(node).items()]
    expected = {offer.resource: offer.replicas * count for offer, count in offers}
    sharing, replicas = _sharing([offer for offer, _ in offers])
    problems = []
    if not expected and is_enabled(survey.policy, "gfd"):
        problems.append(f"it has no label {COUNT_LABEL}")
    elif not expected and not advertised:
        problems.append("it advertises no GPU")
    # Time-slicing and MPS can give the same count.
    if keys.NVIDIA_GPU in devices_of(node) and node.labels.get(STRATEGY_LABEL, sharing) != sharing:
        problems.append(f"its sharing is {node.labels[STRATEGY_LABEL]}, not {sharing}")
    return Health(sharing, replicas, expected, advertised, problems)


def _under_aliquot(node: Node) -> Health:
    problems = list(filter(None, [node.why_agent_is_not_serving]))
    problems += (f"another plugin still advertises {name}" for name in node.from_other_plugins)
    found, labelled = len(node.gpus), sum(devices_of(node).values())
    if node.inventory and found < labelled:
        problems.append(f"the agent finds {found} GPUs, and {labelled} are expected")
    counts = node.from_agent(only_usable=False), node.from_agent(only_usable=True)
    return Health(*_sharing([gpu.offer for gpu in node.gpus]), *counts, problems)


def _sharing(offers: list[Offer]) -> tuple[str, int]:
    most = max(offers, key=lambda offer: offer.replicas, default=Offer())
    return "none" if most.replicas == 1 else "mps" if most.mps else "time-slicing", most.replicas
