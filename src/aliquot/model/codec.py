"""JSON for the values that are kept in annotations.

Readers ignore fields that they do not know, so adding one needs no new version.
"""

from typing import TypeVar

import msgspec

from aliquot.model.errors import FormatError

VERSION = 1


class Value(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    def flaw(self) -> str | None:
        """What makes a stored value senseless, although each of its fields is in range."""
        return None


class _Versioned(msgspec.Struct):
    version: int


V = TypeVar("V", bound=Value)


def encode(value: Value) -> str:
    return msgspec.json.encode({"version": VERSION, **msgspec.to_builtins(value)}).decode()


def decode(text: str, kind: type[V]) -> V:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != VERSION:
            raise FormatError(
                f"the {kind.__name__} has version {version}, and this release reads {VERSION}; "
                "upgrade aliquot"
            )
        value = msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise FormatError(f"the {kind.__name__} is damaged: {error}") from error
    if flaw := value.flaw():
        raise FormatError(f"the {kind.__name__} is damaged: {flaw}")
    return value
