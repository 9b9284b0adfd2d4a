"""The API server's JSON, whatever one object's owner has stored in it."""

import re
from typing import Any

import msgspec

DEEPEST_KEPT = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<opens>[\[{])|(?P<closes>[\]}])')


def decode_object(data: bytes) -> dict[str, Any]:
    """The API server lets anybody store `managedFields` that nest too deeply, or are no UTF-8."""
    try:
        return msgspec.json.decode(data, type=dict[str, Any])
    except (RecursionError, UnicodeDecodeError, msgspec.DecodeError):
        return msgspec.json.decode(_pruned(data).decode(errors="replace"), type=dict[str, Any])


def _pruned(data: bytes) -> bytes:
    """With null in place of whatever lies too deep."""
    parts, depth, kept_from = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(data):
        if token.lastgroup == "opens":
            depth += 1
            if depth == DEEPEST_KEPT + 1:
                parts += [data[kept_from : token.start()], b"null"]
        elif token.lastgroup == "closes":
            if depth == DEEPEST_KEPT + 1:
                kept_from = token.end()
            depth -= 1
    return b"".join([*parts, data[kept_from:] if depth <= DEEPEST_KEPT else b""])
