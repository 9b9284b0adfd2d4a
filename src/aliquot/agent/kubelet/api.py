"""The fields of the kubelet's device plugin API, v1beta1, that we use.

They are declared here, not generated, because generated code sets a floor on protobuf's version.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"

# message: (number, name, type), where a list marks a repeated field
_FIELDS: dict[str, list[tuple[int, str, str | list[str]]]] = {
    "Empty": [],
    "Options": [(1, "pre_start_required", "bool"), (2, "can_prefer", "bool")],
    "Registration": [
        (1, "version", "string"),
        (2, "endpoint", "string"),
        (3, "resource_name", "string"),
        (4, "options", "Options"),
    ],
    "Device": [(1, "id", "string"), (2, "health", "string")],
    "DeviceList": [(1, "devices", ["Device"])],
    "DeviceIds": [(1, "ids", ["string"])],
    "DeviceIdsByContainer": [(1, "containers", ["DeviceIds"])],
    "Preference": [(1, "available", ["string"]), (2, "required", ["string"]), (3, "size", "int32")],
    "PreferenceRequest": [(1, "containers", ["Preference"])],
    "Variable": [(1, "name", "string"), (2, "value", "string")],
    "CdiDevice": [(1, "name", "string")],
    "Mount": [(1, "container_path", "string")],
    "Allocation": [
        (1, "variables", ["Variable"]),
        (2, "mounts", ["Mount"]),
        (4, "annotations", ["Variable"]),
        (5, "cdi_devices", ["CdiDevice"]),
    ],
    "AllocateResponse": [(1, "containers", ["Allocation"])],
}


def _declare() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="plugin.proto", package=VERSION, syntax="proto3")
    for message, fields in _FIELDS.items():
        declared = file.message_type.add(name=message)
        for number, name, kind in fields:
            label = kinds.LABEL_REPEATED if isinstance(kind, list) else kinds.LABEL_OPTIONAL
            element = kind[0] if isinstance(kind, list) else kind
            field = declared.field.add(name=name, number=number, label=label)
            if element in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{VERSION}.{element}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{element.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{VERSION}.{name}"))
        for name in _FIELDS
    }


MESSAGES = _declare()


def encode(message: str, **fields: Any) -> bytes:
    return bytes(MESSAGES[message](**fields).SerializeToString())


def decode(message: str, data: bytes) -> Any:
    return MESSAGES[message].FromString(data)
