"""`aliquot operator status`, as JSON."""

from aliquot.kube.client import Client
from aliquot.kube.metadata import conditions_of
from aliquot.model import keys, names
from aliquot.model.cordon import cordoned_cards
from aliquot.model.operator import GPU_PRESENT, UPGRADE_FAILED, UPGRADE_STATE
from aliquot.model.podspec import field_at
from aliquot.tools.operator.health import health_of, profile_name
from aliquot.tools.operator.nodes import Choice, Node, read_nodes
from aliquot.tools.operator.pools import Pool, read_pools
from aliquot.tools.operator.survey import CONFIG_NAME, Survey, take_survey
from aliquot.tools.render.text import Report

_DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
_OLDER_DRIVER_LABELS = [f"nvidia.com/cuda.driver.{part}" for part in ("major", "minor", "rev")]
_NO_FEATURES = ("nvidia.com/gpu.deploy.", "nvidia.com/gpu-")


async def read_status(client: Client, choice: Choice) -> Report:
    survey = await take_survey(client)
    pools = await read_pools(client, survey)
    nodes = [
        node
        for node in await read_nodes(client, choice)
        if choice.names or node.labels.get(GPU_PRESENT) == "true"
    ]
    policy = {
        "name": survey.policy["metadata"]["name"],
        "state": survey.policy["status"].get("state"),
        "message": conditions_of(survey.policy).get("Error", {}).get("message"),
        "namespace": survey.namespace,
        "migStrategy": field_at(survey.policy, ("spec", "mig", "strategy")),
        "devicePluginConfig": field_at(survey.policy, CONFIG_NAME) or None,
    }
    operands = [
        {"name": each.name, "ready": each.is_ready, "pods": each.ready, "desired": each.desired}
        for each in survey.operands
    ]
    described = [_node(survey, pools, node) for node in nodes]
    return {
        "simulated": any(node.inventory and node.inventory.simulated for node in nodes),
        "ready": policy["state"] == "ready"
        and all(operand["ready"] for operand in operands)
        and not any(node["problems"] for node in described),
        "clusterPolicy": policy,
        "operands": operands,
        "pools": [_pool(pool, nodes) for pool in pools],
        "nodes": described,
    }


def _pool(pool: Pool, nodes: list[Node]) -> Report:
    return {
        "name": pool.name,
        "version": pool.version,
        "state": field_at(pool.raw, ("status", "state")),
        "nodes": [node.name for node in nodes if pool.has(node)],
    }


def _node(survey: Survey, pools: list[Pool], node: Node) -> Report:
    health, state = health_of(survey, node), node.labels.get(UPGRADE_STATE)
    problems = health.problems + ["its driver upgrade has failed"] * (state == UPGRADE_FAILED)
    return {
        "name": node.name,
        "plugin": names.SCHEDULER if node.is_adopted else "nvidia",
        "pool": next((pool.name for pool in pools if pool.has(node)), None),
        "driverVersion": _driver_version(node),
        "upgradeState": state,
        "cordoned": node.is_cordoned,
        "cordonedGpus": cordoned_cards(node.gpus),
        "profile": None if node.is_adopted else profile_name(survey, node) or None,
        **health._replace(problems=problems)._asdict(),
        "labels": {
            key: value
            for key, value in sorted(node.labels.items())
            if key.startswith(keys.NVIDIA_PREFIX) and not key.startswith(_NO_FEATURES)
        },
    }


def _driver_version(node: Node) -> str | None:
    parts = filter(None, map(node.labels.get, _OLDER_DRIVER_LABELS))
    reported = node.inventory.driver_version if node.inventory else None
    return node.labels.get(_DRIVER_LABEL) or ".".join(parts) or reported or None
