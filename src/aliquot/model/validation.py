"""Turns parsed YAML or JSON into typed values, with errors that a person can act on."""

import difflib
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from aliquot.model.errors import FieldError, FieldPath

T = TypeVar("T")

_WORDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a decimal number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "nothing",
}


def convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error), value, kind) from error


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices)}"


def _explain(message: str, value: object, kind: type) -> FieldError:
    problem, _, location = message.partition(" - at ")
    path, found, expected = _follow(location, value, inspect.type_info(kind))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        assert isinstance(expected, inspect.StructType)
        keys = (field.encode_name for field in expected.fields)
        return FieldError((*path, unknown[1]), f"unknown key; {suggestion(unknown[1], keys)}")
    if missing := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return FieldError(path, f"{missing[1]} is missing; add it")
    if "`key`" in location:
        return FieldError(path, "a key here is not text; put it in quotes")
    if isinstance(expected, inspect.LiteralType):
        choices = (str(choice) for choice in expected.values if choice)
        return FieldError(path, f"{found!r:.80} is not allowed; {suggestion(str(found), choices)}")
    if wrong := re.fullmatch(r"Expected `(.*)`, got `(.*)`", problem):
        wanted = " or ".join(_WORDS.get(w, w) for w in wrong[1].split(" | ") if w != "null")
        if isinstance(found, dict | list):
            fix = "; begin each entry with '- '" if wanted == _WORDS["array"] else ""
            return FieldError(path, f"must be {wanted}, not {_WORDS[wrong[2]]}{fix}")
        fix = "; put it in quotes" if wanted == _WORDS["str"] else ""
        return FieldError(path, f"must be {wanted}, not {found!r:.80}{fix}")
    problem = re.sub(r"`(\w+)`", lambda word: _WORDS.get(word[1], word[1]), problem)
    return FieldError(path, problem.replace("Expected", "must be"))


def _follow(location: str, value: Any, kind: inspect.Type) -> tuple[FieldPath, Any, inspect.Type]:
    """Walks msgspec's `$.a[0].b[...]` down the value and its type."""
    path: list[str | int] = []
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", location):
        step: str | int
        if isinstance(kind, inspect.StructType):
            step, kind = name, next(f.type for f in kind.fields if f.encode_name == name)
        elif isinstance(kind, inspect.DictType):
            # msgspec does not say which key it was. Our mappings with a value type hold text.
            step = next(key for key, item in value.items() if not isinstance(item, str))
            kind = kind.value_type
        else:
            assert isinstance(kind, inspect.CollectionType)
            step, kind = int(index), kind.item_type
        if isinstance(kind, inspect.UnionType):
            kind = kind.types[0]
        path.append(step)
        value = value[step]
    return tuple(path), value, kind
