"""Our profiles in the ConfigMap of NVIDIA's device plugin."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

import msgspec
import yaml

from aliquot.kube.client import Object
from aliquot.model.errors import UnavailableError
from aliquot.model.podspec import field_at
from aliquot.model.sharing import PROFILE_LABEL, PluginConfig
from aliquot.tools.operator.edits import Edit
from aliquot.tools.operator.nodes import Node
from aliquot.tools.operator.survey import CONFIG_DEFAULT, CONFIG_NAME, OWN_CONFIG_MAP, Survey

_DIGEST_LENGTH = 6
_OUR_NAME = re.compile(rf"aliquot-(mps|time-slicing)-\d+-[0-9a-f]{{{_DIGEST_LENGTH}}}")


class Sharing(NamedTuple):
    mps: bool
    replicas: int

    def profile(self, base: PluginConfig, resources: Iterable[str]) -> tuple[str, str]:
        """Its name and text. The name has a digest, since only a new name reloads the plugin."""
        config = msgspec.to_builtins(base)
        earlier = config.get("sharing", {})
        settings = earlier.get("mps", {}) | earlier.get("timeSlicing", {})
        settings["resources"] = [{"name": name, "replicas": self.replicas} for name in resources]
        config["sharing"] = {"mps" if self.mps else "timeSlicing": dict(sorted(settings.items()))}
        text = yaml.safe_dump({"version": "v1"} | config, sort_keys=False)
        method = "mps" if self.mps else "time-slicing"
        digest = hashlib.sha256(text.encode()).hexdigest()[:_DIGEST_LENGTH]
        return f"aliquot-{method}-{self.replicas}-{digest}", text


def is_ours(profile: str) -> bool:
    return bool(_OUR_NAME.fullmatch(profile))


def adding(survey: Survey, config_map: Object | None, texts: Mapping[str, str]) -> list[Edit]:
    target = survey.config_map_target
    return [
        Edit(target, config_map, {("data", name): text for name, text in texts.items()}),
        Edit(survey.policy_target, survey.policy, {CONFIG_NAME: target.name}),
    ]


def tidying(survey: Survey, config_map: Object | None, in_use: Set[str]) -> list[Edit]:
    """NVIDIA's plugin cannot start on an empty ConfigMap, so the policy lets go of ours first."""
    if config_map is None:
        return []
    target, data = survey.config_map_target, config_map.get("data", {})
    kept = in_use | {field_at(survey.policy, CONFIG_DEFAULT)}
    unused = [name for name in data if is_ours(name) and name not in kept]
    if target.name != OWN_CONFIG_MAP or len(unused) < len(data):
        return [Edit(target, config_map, dict.fromkeys(("data", name) for name in unused))]
    return [
        Edit(survey.policy_target, survey.policy, {CONFIG_NAME: None}),
        Edit(target, config_map, {}, deletes=True),
    ]


def require_no_dormant_choice(survey: Survey, others: list[Node]) -> None:
    """Without a ConfigMap these mean nothing. With ours, they would stop the plugin."""
    if default := field_at(survey.policy, CONFIG_DEFAULT):
        raise UnavailableError(
            f"{survey.policy_target} has the default profile {default} and no ConfigMap; "
            "set devicePlugin.config.name, or remove the default"
        )
    for node in others:
        if node.labels.get(PROFILE_LABEL):
            raise UnavailableError(
                f"{node.name} has the label {PROFILE_LABEL}, and there is no ConfigMap of "
                "profiles; remove that label"
            )
