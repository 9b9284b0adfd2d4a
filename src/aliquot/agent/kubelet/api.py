"""The messages of api.proto. Generated code would set a floor on protobuf's version."""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

VERSION = "v1beta1"

_DESCRIPTORS = FileDescriptorSet.FromString((files(__package__) / "api.binpb").read_bytes())
_MESSAGES = GetMessages(_DESCRIPTORS.file)


def encode(message: str, **fields: Any) -> bytes:
    return bytes(_MESSAGES[f"{VERSION}.{message}"](**fields).SerializeToString())


def decode(message: str, data: bytes) -> Any:
    return _MESSAGES[f"{VERSION}.{message}"].FromString(data)
