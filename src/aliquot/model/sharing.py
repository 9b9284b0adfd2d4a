"""NVIDIA's device-plugin config, and what it makes of each card."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, structs

from aliquot.model import keys
from aliquot.model.config import Settings
from aliquot.model.errors import BadInputError, FieldError
from aliquot.model.inventory import Gpu, Inventory, Offer
from aliquot.model.request import MOST_REPLICAS
from aliquot.model.validation import convert, suggestion

PROFILE_LABEL = "nvidia.com/device-plugin.config"
MIG_STRATEGIES = ("none", "single", "mixed")
MOST_MPS_CLIENTS = 48


class _Resource(Settings, frozen=True, kw_only=True):
    name: str
    replicas: Annotated[int, Meta(ge=2)]
    # NVIDIA's plugin also reads these and passes over them.
    rename: Any = None
    devices: Any = None

    @property
    def full_name(self) -> str:
        return keys.NVIDIA_PREFIX + self.name.removeprefix(keys.NVIDIA_PREFIX)


class _Replicas(Settings, frozen=True, kw_only=True):
    rename_by_default: bool = False
    fail_requests_greater_than_one: bool = False
    resources: tuple[_Resource, ...] = ()


class _Sharing(Settings, frozen=True, kw_only=True):
    time_slicing: _Replicas = _Replicas()
    mps: _Replicas = _Replicas()


class PluginConfig(Settings, frozen=True, kw_only=True):
    version: Literal["v1"] = "v1"
    flags: dict[str, Any] = {}
    sharing: _Sharing = _Sharing()
    resources: Any = None
    imex: Any = None

    @property
    def mig_strategy(self) -> str:
        return str(self.flags.get("migStrategy", "none"))

    def applied_to(self, inventory: Inventory) -> Inventory:
        gpus = tuple(structs.replace(gpu, offer=self._offer(gpu)) for gpu in inventory.gpus)
        return structs.replace(inventory, gpus=gpus, mig_strategy=self.mig_strategy)

    def _offer(self, gpu: Gpu) -> Offer:
        if gpu.on_demand:
            return gpu.offer
        name = keys.NVIDIA_GPU
        if gpu.mig and self.mig_strategy != "single":
            if self.mig_strategy == "none":
                return Offer(resource="")
            name = keys.MIG_PREFIX + gpu.mig.profile.replace("+", ".")
        return self.offer_of(name, is_instance=bool(gpu.mig))

    def offer_of(self, name: str, is_instance: bool = False) -> Offer:
        """For the devices that have this name before any sharing."""
        mps = bool(self.sharing.mps.resources)
        replicas = self.sharing.mps if mps else self.sharing.time_slicing
        count = next((r.replicas for r in replicas.resources if r.full_name == name), None)
        if count is None or (mps and is_instance):
            return Offer(resource=name)
        return Offer(
            resource=name + keys.SHARED_SUFFIX * replicas.rename_by_default,
            replicas=count,
            # The daemon's limits are the same for every client.
            only_one=mps or replicas.fail_requests_greater_than_one,
            mps=mps,
        )


def parse_plugin_config(value: object) -> PluginConfig:
    config = convert(value, PluginConfig)
    _check_flags(config)
    if config.sharing.mps.resources and config.sharing.time_slicing.resources:
        raise FieldError(("sharing", "mps"), "cannot stand beside timeSlicing; keep one")
    _check_resources(config.sharing.time_slicing, "timeSlicing", MOST_REPLICAS)
    _check_resources(config.sharing.mps, "mps", MOST_MPS_CLIENTS)
    return config


def _check_flags(config: PluginConfig) -> None:
    """Most flags are for NVIDIA's plugin alone, and it gains more with each release."""
    if config.mig_strategy not in MIG_STRATEGIES:
        fix = suggestion(config.mig_strategy, MIG_STRATEGIES)
        raise FieldError(("flags", "migStrategy"), f"{config.mig_strategy!r} is not allowed; {fix}")
    for flag in config.flags.keys() - {"migStrategy"}:
        if difflib.get_close_matches(flag.lower(), ["migstrategy"], cutoff=0.8):
            raise FieldError(("flags", flag), "unknown key; did you mean migStrategy?")
        if flag in ("sharing", "timeSlicing", "mps", "resources"):
            raise FieldError(("flags", flag), "is no flag; sharing stands beside flags, not in it")


def _check_resources(replicas: _Replicas, method: str, most: int) -> None:
    seen = set()
    for index, resource in enumerate(replicas.resources):
        path, name = ("sharing", method, "resources", index), resource.full_name
        if not keys.is_offer(name) or name.endswith(keys.SHARED_SUFFIX):
            fix = f"write {keys.NVIDIA_GPU} or {keys.MIG_PREFIX}PROFILE"
            raise FieldError((*path, "name"), f"no card has the name {resource.name}; {fix}")
        if method == "mps" and name != keys.NVIDIA_GPU:
            raise FieldError((*path, "name"), f"MPS does not serve MIG; write {keys.NVIDIA_GPU}")
        if name in seen:
            raise FieldError((*path, "name"), f"{name} is listed twice; remove one")
        if resource.replicas > most:
            raise FieldError(
                (*path, "replicas"),
                f"{method} serves at most {most}; write fewer. If replicas stand for MiB, drop "
                f"this sharing config, and have pods ask for {keys.MEMORY}",
            )
        seen.add(name)


class Profiles(NamedTuple):
    """The configs of one source, among which a node's label chooses."""

    source: str
    # A profile that cannot be read is its error, which stops only the nodes that choose it.
    named: Mapping[str, PluginConfig | BadInputError]
    default: str | None = None
    fallback: PluginConfig = PluginConfig()

    def choose(self, node_labels: Mapping[str, str]) -> PluginConfig:
        only = next(iter(self.named)) if len(self.named) == 1 else None
        usual = "default" if "default" in self.named else only
        name = node_labels.get(PROFILE_LABEL) or self.default or usual
        if name is None or not self.named:
            return self.fallback
        if name not in self.named:
            chooser = (
                f"the label {PROFILE_LABEL}" if node_labels.get(PROFILE_LABEL) else "the default"
            )
            raise BadInputError(
                f"{self.source}: {chooser} names the profile {name}, which is not here; "
                f"{suggestion(name, self.named)}"
            )
        chosen = self.named[name]
        if isinstance(chosen, BadInputError):
            raise BadInputError(str(chosen))
        return chosen
