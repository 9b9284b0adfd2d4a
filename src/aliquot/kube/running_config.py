"""The config of the running `control`, so that agents, `plan` and `why` go by the same one."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from aliquot.kube.client import ApiError, Client, Object, Selection, object_path
from aliquot.kube.informer import Informer
from aliquot.kube.throttling import until_served
from aliquot.model.config import Config

CONFIG_MAP = "aliquot-running-config"
_KEY = "config.json"


class _Stored(NamedTuple):
    key: str
    config: Config | None


async def publish_config(client: Client, own_namespace: str, config: Config) -> None:
    data = {_KEY: msgspec.json.encode(config).decode()}
    path = object_path("configmaps", CONFIG_MAP, own_namespace)
    await until_served(lambda: client.patch(path, {"data": data}))


async def read_running_config(client: Client, own_namespace: str) -> tuple[Config, list[str]]:
    """The config, and a note if it is only the default one."""
    try:
        found = await client.get(object_path("configmaps", CONFIG_MAP, own_namespace))
        if config := _stored(found).config:
            return config, []
    except ApiError as error:
        if error.status not in (403, 404):
            raise
    note = (
        f"no config of a running aliquot can be read in namespace {own_namespace}, so the "
        "defaults apply; if it runs elsewhere, pass --aliquot-namespace"
    )
    return Config().exempting(own_namespace), [note]


class RunningConfig:
    """Follows it, unless a fixed one is given."""

    def __init__(
        self, client: Client, namespace: str, fixed: Config | None, on_change: Callable[[], None]
    ) -> None:
        self.current = fixed
        self._on_change = on_change
        selection = Selection("configmaps", f"metadata.name={CONFIG_MAP}", namespace)
        self._informer = None if fixed else Informer(client, selection, _stored, self._see)

    async def sync(self) -> None:
        if self._informer:
            await self._informer.sync()

    async def run(self) -> None:
        if self._informer:
            await self._informer.run()

    def _see(self, name: str, stored: _Stored | None) -> None:
        if stored and stored.config:
            self.current = stored.config
            self._on_change()


def _stored(raw: Object) -> _Stored:
    """A newer `control` may have written keys that this release does not know."""
    known = {field.encode_name for field in msgspec.structs.fields(Config)}
    try:
        written = msgspec.json.decode(raw["data"][_KEY], type=Object)
        config = msgspec.convert({k: v for k, v in written.items() if k in known}, Config)
    except (KeyError, msgspec.DecodeError):
        config = None
    return _Stored(raw["metadata"]["name"], config)
