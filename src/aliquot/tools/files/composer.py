"""From YAML's events to values and their outline, with no tree of nodes in between."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

import yaml

from aliquot.model.errors import BadInputError
from aliquot.tools.files.outline import MAPPING, MERGE, NULL, SCALAR, SEQUENCE, Outline

DEEPEST_NESTING = 100
MOST_VALUES = 5_000_000  # 64 MiB of Kubernetes objects have under 4,000,000
MOST_VALUES_FROM_ALIASES = 1_000_000
LONGEST_NUMBER = 400

# Text pasted from a web page has these. To YAML they are letters, not indentation.
ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u3000]")
ODD_SPACE_FIX = "replace the non-breaking or invisible spaces here with ordinary ones"
_LOST_KEY = re.compile(rf"[\w./-]++:{ODD_SPACE.pattern}")
_SEPARATE = ", or put --- between two objects"
_MOST_NOTES = 20
_MOST_REMEMBERED = 4096
_TAG = "tag:yaml.org,2002:"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Makes only what JSON has, as kubectl does."""


for _name in ("timestamp", "value", "binary"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_scalar)


# Given a key that stands twice in one mapping, and both its values.
MayRepeat = Callable[[str, Any, Any], bool]


class _Anchored(NamedTuple):
    value: Any
    row: int
    levels: int  # 0 for a scalar, whose row does not matter


_Key = tuple[object, int]  # as it is written, and its line


class Composer:
    """Raises YAMLError for what is no YAML, and BadInputError for what we will not read."""

    def __init__(self, text: str, source: str, may_repeat: MayRepeat | None = None) -> None:
        self.outline = Outline()
        self.notes: list[str] = []  # on repeated keys, until the reader takes them
        self._may_repeat = may_repeat
        self._repeats = 0
        self._loader = _Loader(text)
        self._source = source
        self._anchors: dict[str, _Anchored | None] = {}  # None until its value has ended
        self._from_aliases = 0
        self._deepest = 0  # within the value that is being read
        # Most keys and values recur, and are then read once and stored once.
        self._read_scalar = lru_cache(_MOST_REMEMBERED)(self._constructed)
        self._plain_keys: dict[str, str] = {}  # those that read as they are written

    def documents(self) -> Iterator[tuple[Any, int]]:
        """Each value, with its row. Null fields are left out. Aliases share what they name."""
        while event := self._loader.get_event():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                row = len(self.outline.keys)
                value = self._value(self._loader.get_event(), None, 0)
                if self.outline.has_nulls(row):
                    _drop_nulls(value)
                yield value, row

    def _value(self, event: Any, key: _Key | None, depth: int) -> Any:
        line, outline, kind = event.start_mark.line, self.outline, type(event)
        text, key_line = key or (None, line)
        if len(outline.keys) >= MOST_VALUES:
            self._refuse(event, f"this file has over {MOST_VALUES:,} values; split it")
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
            row, levels = outline.add(text, key_line, line, _shape_of(value)), 0
        elif kind is yaml.AliasEvent:
            named = self._alias(event, depth)
            if named.levels:
                outline.repeat(named.row, text, key_line)
            else:
                outline.add(text, key_line, line, _shape_of(named.value))
            return named.value
        else:
            is_mapping = kind is yaml.MappingStartEvent
            row = outline.add(text, key_line, line, MAPPING if is_mapping else SEQUENCE)
            value, levels = self._collection(event, is_mapping, depth)
            outline.close(row)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, row, levels)
        return value

    def _collection(self, event: Any, is_mapping: bool, depth: int) -> tuple[Any, int]:
        """With the number of levels that it has."""
        if event.tag not in (None, "!", _TAG + ("map" if is_mapping else "seq")):
            _invalid(event, f"the tag {event.tag[:40]} has no meaning here")
        if event.anchor:
            self._anchors[event.anchor] = None
        earlier, self._deepest = self._deepest, 0
        self._reach(event, depth + 1)
        value = self._mapping(depth + 1) if is_mapping else self._sequence(depth + 1)
        levels, self._deepest = self._deepest - depth, max(earlier, self._deepest)
        return value, levels

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while not isinstance(event := self._loader.get_event(), yaml.SequenceEndEvent):
            items.append(self._value(event, None, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        get_event, plain_keys = self._loader.get_event, self._plain_keys
        while type(event := get_event()) is not yaml.MappingEndEvent:
            line, is_scalar = event.start_mark.line, type(event) is yaml.ScalarEvent
            if is_scalar and event.value == "<<" and event.implicit[0]:
                merged |= _merged(
                    event, self._value(self._loader.get_event(), (MERGE, line), depth)
                )
                continue
            if is_scalar and not (event.anchor or event.tag) and event.value in plain_keys:
                name = text = plain_keys[event.value]
            else:
                name, text = self._key(event, depth)
            # Of repeated keys YAML keeps the last, so a forgotten `---` would lose a whole object.
            if text in lines and (depth == 1 or not self._may_repeat):
                self._refuse(event, f"{_twice(text, lines)}; remove one" + _SEPARATE * (depth == 1))
            value = self._value(get_event(), (text, line), depth)
            if text in lines and value != own.get(name):
                self._note_repeat(event, _twice(text, lines), name, own.get(name), value)
            lines[text], own[name] = line, value
        return merged | own if merged else own

    def _note_repeat(self, event: Any, what: str, key: str, earlier: Any, later: Any) -> None:
        if not (self._may_repeat and self._may_repeat(key, earlier, later)):
            self._refuse(event, f"{what}, with another value; remove one")
        self._repeats += 1
        if self._repeats <= _MOST_NOTES:
            place = f"{self._source}:{event.start_mark.line + 1}"
            self.notes.append(f"{place}: {what}, with another value; the last one counts")

    def _key(self, event: Any, depth: int) -> tuple[str, str]:
        """As JSON would have it, and as it is written."""
        if isinstance(event, yaml.ScalarEvent):
            if not (event.value.isascii() or event.style) and ODD_SPACE.search(event.value):
                self._refuse(event, ODD_SPACE_FIX)
            name = str(value := self._scalar(event))
            if event.anchor:
                self._anchors[event.anchor] = _Anchored(value, 0, 0)
            if name != event.value:
                return name, event.value
            if not (event.style or event.tag) and len(self._plain_keys) < _MOST_REMEMBERED:
                self._plain_keys[name] = name
            return name, name
        if not isinstance(event, yaml.AliasEvent) or (named := self._alias(event, depth)).levels:
            _invalid(event, "a key must be text")
        return str(named.value), str(named.value)

    def _scalar(self, event: Any) -> Any:
        if not (event.value.isascii() or event.style) and _LOST_KEY.match(event.value):
            self._refuse(event, ODD_SPACE_FIX)
        try:
            return self._read_scalar(event.value, event.tag, event.implicit)
        except OverflowError:
            self._refuse(event, "this number is too long; shorten it, or put it in quotes")
        except (ValueError, LookupError, yaml.YAMLError):
            _invalid(event, "a number or tagged value here cannot be read")

    def _constructed(self, text: str, tag: str | None, implicit: tuple[bool, bool]) -> Any:
        if tag in (None, "!"):
            tag = self._loader.resolve(yaml.ScalarNode, text, implicit)
        if tag == _TAG + "str":
            return text
        if tag in (_TAG + "int", _TAG + "float") and len(text) > LONGEST_NUMBER:
            raise OverflowError
        return self._loader.construct_document(yaml.ScalarNode(str(tag), text))

    def _alias(self, event: Any, depth: int) -> _Anchored:
        if event.anchor not in self._anchors:
            _invalid(event, "found undefined alias")
        named = self._anchors[event.anchor]
        if named is None:
            self._refuse(event, "this alias stands inside its own anchor; remove it")
        self._reach(event, depth + named.levels)
        self._from_aliases += self.outline.sizes[named.row] if named.levels else 1
        if self._from_aliases > MOST_VALUES_FROM_ALIASES:
            self._refuse(
                event, f"aliases expand to over {MOST_VALUES_FROM_ALIASES:,} values; use fewer"
            )
        return named

    def _reach(self, event: Any, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            self._refuse(event, f"nested more than {DEEPEST_NESTING} deep; flatten it")
        self._deepest = max(self._deepest, depth)

    def _refuse(self, event: Any, problem: str) -> NoReturn:
        raise BadInputError(f"{self._source}:{event.start_mark.line + 1}: {problem}")


def _twice(text: str, lines: dict[str, int]) -> str:
    return f"{text[:80]} is given on line {lines[text] + 1} too"


def _shape_of(scalar: object) -> int:
    return NULL if scalar is None else SCALAR


def _drop_nulls(value: Any) -> None:
    """Only once the document has ended, since a null may hide a merged field."""
    if isinstance(value, dict):
        for key in [key for key, item in value.items() if item is None]:
            del value[key]
        value = value.values()
    elif not isinstance(value, list):
        return
    for item in value:
        _drop_nulls(item)


def _merged(event: Any, value: Any) -> dict[str, Any]:
    """Of several mappings, the first counts most."""
    sources = value if isinstance(value, list) else [value]
    if not all(isinstance(source, dict) for source in sources):
        _invalid(event, "<< takes a mapping, or a list of them")
    return {key: item for source in reversed(sources) for key, item in source.items()}


def _invalid(event: Any, problem: str) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
