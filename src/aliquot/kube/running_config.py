"""The config of the running `control`, so that agents, `plan` and `why` go by the same one."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from aliquot.kube.client import Client, Ignoring, Object, Selection, object_path, until_served
from aliquot.kube.informer import Informer
from aliquot.kube.metadata import problem_of
from aliquot.model.config import Config

CONFIG_MAP = "aliquot-running-config"
_KEY = "config.json"
_CLAIMS_KEY, _SERVED = "claims", "served"  # or else why they are not
_UNSAID = "no running control has said that the cluster can serve them; see aliquot doctor"


class StoredConfig(NamedTuple):
    key: str
    config: Config | None  # None until `control` has written one
    problem: str = ""
    why_no_claims: str = _UNSAID


async def publish_config(client: Client, own_namespace: str, config: Config) -> None:
    data = {_KEY: msgspec.json.encode(config).decode()}
    path = object_path("configmaps", CONFIG_MAP, own_namespace)
    await until_served(lambda: client.patch(path, {"data": data}))


async def publish_claims(client: Client, own_namespace: str, why_off: str) -> None:
    path = object_path("configmaps", CONFIG_MAP, own_namespace)
    await client.patch(path, {"data": {_CLAIMS_KEY: why_off or _SERVED}})


async def read_stored_config(client: Client, own_namespace: str) -> StoredConfig:
    with Ignoring(403, 404):
        return _stored(await client.get(object_path("configmaps", CONFIG_MAP, own_namespace)))
    return StoredConfig(CONFIG_MAP, None)


async def read_installed_config(client: Client, own_namespace: str) -> Config | None:
    """None where no `control` has run."""
    config = (await read_stored_config(client, own_namespace)).config
    return config and config.exempting(own_namespace)


async def read_running_config(client: Client, own_namespace: str) -> tuple[Config, list[str]]:
    """The config, and a note if any of it is only the default."""
    _, config, problem, _ = await read_stored_config(client, own_namespace)
    if config:
        return config.exempting(own_namespace), [problem] if problem else []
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
        self.serves_claims = False
        self._on_change = on_change
        selection = Selection("configmaps", f"metadata.name={CONFIG_MAP}", namespace)
        self._informer = None if fixed else Informer(client, selection, _stored, self._see)

    async def sync(self) -> None:
        if self._informer:
            await self._informer.sync()

    async def run(self) -> None:
        if self._informer:
            await self._informer.run()

    def _see(self, name: str, stored: StoredConfig | None) -> None:
        """The last sound config is better than the remains of a damaged one."""
        self.serves_claims = bool(stored and not stored.why_no_claims)
        if stored and stored.config and not (stored.problem and self.current):
            self.current = stored.config
        self._on_change()


def _stored(raw: Object) -> StoredConfig:
    """What cannot be read takes its default: without any config, the guard would end nothing."""
    name, text = raw["metadata"]["name"], raw.get("data", {}).get(_KEY)
    if text is None:
        return StoredConfig(name, None)
    try:
        written = msgspec.json.decode(text, type=Object)
    except (msgspec.DecodeError, RecursionError):
        sound, damaged = {}, [_KEY]
    else:
        # A newer `control` may have written keys that this release does not know.
        known = [f.encode_name for f in msgspec.structs.fields(Config) if f.encode_name in written]
        sound = {key: written[key] for key in known if _is_sound(key, written[key])}
        damaged = [key for key in known if key not in sound]
    fix = "restart `aliquot control`, which writes it anew"
    damage = f"{', '.join(damaged)} cannot be read; {fix}" if damaged else ""
    claims = raw["data"].get(_CLAIMS_KEY) or _UNSAID
    config, problem = msgspec.convert(sound, Config), problem_of("ConfigMap", raw, damage)
    return StoredConfig(name, config, problem, "" if claims == _SERVED else claims)


def _is_sound(key: str, value: object) -> bool:
    try:
        msgspec.convert({key: value}, Config)
    except msgspec.ValidationError:
        return False
    return True
