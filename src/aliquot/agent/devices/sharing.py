"""Follows NVIDIA's device-plugin config, so that a change needs no restart."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from typing import NamedTuple

from aliquot.agent.changes import Changes
from aliquot.kube.client import Client, Object, Selection
from aliquot.kube.informer import Informer
from aliquot.model.conditions import NODE, Conditions, Reason, degraded, withheld
from aliquot.model.errors import BadInputError
from aliquot.model.sharing import PluginConfig, Profiles

log = logging.getLogger(__name__)

FILE_POLL_SECONDS = 1.0


class SharingSettings(NamedTuple):
    read_file: Callable[[], Profiles] | None
    config_map: tuple[str, str] | None  # namespace and name
    parse_config_map: Callable[[str, dict[str, str]], Profiles]
    default_profile: str | None


class _ConfigMap(NamedTuple):
    key: str
    data: dict[str, str]


class Sharing:
    def __init__(self, client: Client, settings: SharingSettings, changes: Changes) -> None:
        self._changes = changes
        self._settings = settings
        self._profiles: Profiles | str = Profiles("", {})  # or why they cannot be read
        self._last_good: PluginConfig | None = None
        self._problem = ""
        self._config_maps = None
        if settings.config_map:
            namespace, name = settings.config_map
            selection = Selection("configmaps", f"metadata.name={name}", namespace)
            self._config_maps = Informer(client, selection, _config_map, self._see_config_map)
            self._see_config_map(name, None)

    async def sync(self) -> None:
        """A file that cannot be read stops the start, where somebody is looking."""
        if self._config_maps:
            await self._config_maps.sync()
        elif self._settings.read_file:
            self._profiles = self._settings.read_file()

    async def run(self) -> None:
        if self._config_maps:
            await self._config_maps.run()
        while self._settings.read_file:
            await asyncio.sleep(FILE_POLL_SECONDS)
            before = repr(self._profiles)
            try:
                self._profiles = self._settings.read_file()
            except BadInputError as error:
                self._profiles = str(error)
            if repr(self._profiles) != before:
                self._changes.notify()

    @property
    def config(self) -> PluginConfig:
        """The one that is in force."""
        return self._last_good or PluginConfig()

    def flags(self) -> Mapping[str, object]:
        return self.config.flags

    def conditions(self) -> Conditions:
        """A mistake leaves the last good config in force. With none, the node is withheld: a name
        that was meant for slices would otherwise hand out whole cards."""
        if self._problem and self._last_good:
            note = f"the last good config is in force. {self._problem}"
            return {NODE: degraded(Reason.BAD_PLUGIN_CONFIG, note)}
        return {NODE: withheld(Reason.BAD_PLUGIN_CONFIG, self._problem)} if self._problem else {}

    def follow(self, node_labels: Mapping[str, str]) -> None:
        try:
            self._last_good, problem = self._choose(node_labels), ""
        except BadInputError as error:
            problem = f"NVIDIA's device-plugin config: {error}"
        if problem != self._problem:
            log.warning("%s", problem or "NVIDIA's device-plugin config can be read again")
            self._problem = problem

    def _choose(self, node_labels: Mapping[str, str]) -> PluginConfig:
        if isinstance(self._profiles, str):
            raise BadInputError(self._profiles)
        default = self._settings.default_profile or self._profiles.default
        return self._profiles._replace(default=default).choose(node_labels)

    def _see_config_map(self, name: str, found: _ConfigMap | None) -> None:
        assert self._settings.config_map
        source = "ConfigMap " + "/".join(self._settings.config_map)
        self._profiles = f"there is no {source}; create it, or check --device-plugin-configmap"
        if found:
            self._profiles = self._settings.parse_config_map(source, found.data)
        self._changes.notify()


def _config_map(raw: Object) -> _ConfigMap:
    return _ConfigMap(raw["metadata"]["name"], raw.get("data", {}))
