"""CDI specs: NVIDIA's base one, and the one that we write for each container."""

import re
import secrets
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import yaml

from aliquot.model.errors import BadInputError, FieldError, UnavailableError
from aliquot.model.validation import convert
from aliquot.model.variables import VISIBLE_DEVICES

Edits = dict[str, Any]

KIND = "aliquot.dev/slice"
NO_DEVICES = "void"

_DEVICE_NAME = re.compile(rf"{re.escape(KIND)}=(c[0-9a-f]{{24}})")


class _Device(msgspec.Struct, rename="camel"):
    name: str
    container_edits: Edits


class BaseSpec(msgspec.Struct, rename="camel"):
    """What any container needs in order to use this node's driver and each of its cards."""

    cdi_version: str
    devices: list[_Device]
    container_edits: Edits = {}

    @property
    def all_edits(self) -> list[Edits]:
        return [self.container_edits, *(device.container_edits for device in self.devices)]

    def with_only(self, names: Container[str]) -> "BaseSpec":
        devices = [device for device in self.devices if device.name in names]
        return BaseSpec(self.cdi_version, devices, self.container_edits)

    def with_all_of(self, other: "BaseSpec") -> "BaseSpec":
        """Every container then gets the other's devices."""
        versions = self.cdi_version, other.cdi_version
        newer = max(versions, key=lambda version: list(map(int, re.findall("[0-9]+", version))))
        return BaseSpec(newer, self.devices, _merged([self.container_edits, *other.all_edits]))


def read_base_spec(path: Path) -> BaseSpec:
    fix = "give a spec made by `nvidia-ctk cdi generate --device-name-strategy uuid`"
    try:
        return convert(yaml.safe_load(path.read_bytes()), BaseSpec)
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}; {fix}") from error
    except (yaml.YAMLError, FieldError, RecursionError) as error:
        raise BadInputError(f"{path}: {' '.join(str(error).split())}; {fix}") from error


def new_device_name() -> str:
    return f"{KIND}=c{secrets.token_hex(12)}"


def device_token(name: str) -> str | None:
    match = _DEVICE_NAME.fullmatch(name)
    return match[1] if match else None


def mount(host_path: Path, container_path: str, access: str = "ro") -> dict[str, Any]:
    options = [access, "nosuid", "nodev", "rbind"]
    return {"hostPath": str(host_path), "containerPath": container_path, "options": options}


def container_spec(
    base: BaseSpec, token: str, uuids: list[str], added: list[Edits], variables: Mapping[str, str]
) -> dict[str, Any]:
    """Fields of NVIDIA's that we do not know are carried over, and so is its `cdiVersion`."""
    by_name = {device.name: device.container_edits for device in base.devices}
    if missing := [uuid for uuid in uuids if uuid not in by_name]:
        raise UnavailableError(f"the base CDI spec has no device {missing[0]}")
    ours = {**variables, VISIBLE_DEVICES: NO_DEVICES}
    edits = _merged([base.container_edits, *(by_name[uuid] for uuid in uuids), *added])
    theirs = [entry for entry in edits.get("env", ()) if entry.partition("=")[0] not in ours]
    edits["env"] = theirs + [f"{name}={value}" for name, value in ours.items()]
    devices = [{"name": token, "containerEdits": edits}]
    return {"cdiVersion": base.cdi_version, "kind": KIND, "devices": devices}


def _merged(parts: Iterable[Edits]) -> Edits:
    merged: Edits = {}
    for edits in parts:
        for key, value in edits.items():
            if isinstance(value, list):
                known = merged.get(key, [])
                merged[key] = known + [entry for entry in value if entry not in known]
            elif value is not None:
                merged[key] = value
    return merged
