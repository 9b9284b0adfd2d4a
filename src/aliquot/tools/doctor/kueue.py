"""Whether Kueue admits aliquot's pods, and charges them what they get."""

from collections.abc import Iterator
from typing import Any

import yaml

from aliquot.kube.client import Client, Ignoring, Object, Selection, list_all
from aliquot.kube.metadata import name_of
from aliquot.model import keys
from aliquot.model.errors import BadInputError
from aliquot.model.kueue import COVERED, USUAL_CARD_MIB, transformations
from aliquot.model.names import PREFIX
from aliquot.model.podspec import View, amount_of
from aliquot.model.quantity import MIB
from aliquot.model.request import WHOLE_CARD
from aliquot.model.validation import convert
from aliquot.tools.doctor.facts import Facts, KueueFacts
from aliquot.tools.doctor.verdicts import Verdict, command

_CONFIG_MAP, _FILE = "kueue-manager-config", "controller_manager_config.yaml"
_VERSIONS = ("v1beta2", "v1beta1")
_CLOSE_ENOUGH = 0.05  # A driver keeps a little of a card's nominal memory.


class _Transformation(View, kw_only=True):
    input: str
    strategy: str = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Any] = {}

    @property
    def shape(self) -> tuple[object, ...]:
        return self.input, self.strategy, self.multiply_by, *sorted(self.outputs)


class _Resources(View, kw_only=True):
    transformations: list[_Transformation] = []
    exclude_resource_prefixes: list[str] = []


class _Configuration(View, kw_only=True):
    resources: _Resources | None = None


async def read_kueue(client: Client) -> KueueFacts | None:
    for version in _VERSIONS:
        with Ignoring(404):
            selection = Selection("clusterqueues", api=f"/apis/kueue.x-k8s.io/{version}")
            queues = await list_all(client, selection, _covered)
            named = Selection("configmaps", f"metadata.name={_CONFIG_MAP}")
            return KueueFacts(dict(queues), dict(await list_all(client, named, _settings)))
    return None


def _covered(queue: Object) -> tuple[str, list[str]]:
    groups = queue.get("spec", {}).get("resourceGroups", ())
    return name_of(queue), [key for group in groups for key in group["coveredResources"]]


def _settings(found: Object) -> tuple[str, str]:
    return f"{found['metadata']['namespace']}/{_CONFIG_MAP}", found.get("data", {}).get(_FILE, "")


def kueue(facts: Facts) -> Iterator[Verdict]:
    queues = {
        name: covered
        for name, covered in (facts.kueue.queues if facts.kueue else {}).items()
        if any(key.startswith((PREFIX, *keys.FAMILIES)) for key in covered)
    }
    if not (facts.kueue and queues):
        yield Verdict("pass", "No ClusterQueue of Kueue has a quota for GPUs")
        return
    for name, covered in queues.items():
        yield _judge_queue(covered)._replace(about=f"ClusterQueue {name}")
    cards = (gpu for node in facts.nodes if node.inventory for gpu in node.inventory.gpus)
    card_mib = max((gpu.card_mib for gpu in cards), default=0)
    for name, text in facts.kueue.settings.items():
        yield _judge_settings(text, card_mib)._replace(about=f"ConfigMap {name}")
    if not facts.kueue.settings:
        seen = f"There is no ConfigMap {_CONFIG_MAP}, so Kueue's settings were not checked"
        yield Verdict("warn", seen, _add_settings(card_mib))
    if facts.config and not facts.config.kueue:
        seen = "Queued Jobs are stored as written, so Kueue miscounts or misses some forms"
        yield Verdict(
            "fail", seen, "once Kueue has the settings, set config.kueue=true in the chart"
        )


def _judge_queue(covered: list[str]) -> Verdict:
    if not (missing := [key for key in COVERED if key not in covered]):
        return Verdict("pass", "it has quotas for GPU memory and compute")
    fix = f"give each ClusterQueue that takes aliquot's pods quotas for {' and '.join(COVERED)}"
    if keys.MEMORY in missing:
        return Verdict("warn", f"without {keys.MEMORY}, it admits none of aliquot's pods", fix)
    return Verdict("warn", f"without {keys.COMPUTE}, it admits no pod with a compute share", fix)


def _judge_settings(text: str, card_mib: int) -> Verdict:
    fix = _add_settings(card_mib)
    try:
        found = convert(yaml.safe_load(text) or {}, _Configuration).resources or _Resources()
        rules = {rule.input: rule for rule in found.transformations}
        needed = convert({"transformations": transformations(1)}, _Resources).transformations
        shapes = {rule.shape for rule in rules.values()}
        if wrong := [rule.input for rule in needed if rule.shape not in shapes]:
            seen = f"queued GPU pods wait for ever, or are miscounted: it lacks our {wrong[0]}"
            return Verdict("fail", f"{seen} transformation", fix)
        price = min(
            amount_of(rules[key].outputs, keys.MEMORY, (key,)) * WHOLE_CARD / MIB
            for key in (keys.THOUSANDTHS, keys.TOTAL_THOUSANDTHS)
        )
    except (yaml.YAMLError, RecursionError, BadInputError) as error:
        return Verdict("warn", f"its {_FILE} cannot be read: {error!s:.200}", fix)
    if any(
        key.startswith(tuple(found.exclude_resource_prefixes)) for key in rules if PREFIX in key
    ):
        fix = "remove that prefix, since the transformations drop what Kueue need not count"
        return Verdict("fail", "excludeResourcePrefixes makes aliquot's pods free", fix)
    seen = f"it has aliquot's settings, and a whole card costs {round(price)} MiB"
    if card_mib and abs(price / card_mib - 1) > _CLOSE_ENOUGH:
        return Verdict("warn", f"{seen}, but the largest has {card_mib}", fix)
    return Verdict("pass", seen)


def _add_settings(card_mib: int) -> str:
    size = f"--card-memory={card_mib or USUAL_CARD_MIB}Mi"
    printing = command("aliquot", "manifests", "--kueue", size)
    return f"put what this prints into Kueue's {_FILE}, and restart Kueue{printing}"
