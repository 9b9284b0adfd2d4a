"""YAML and JSON documents that know on which line each of their fields stands."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml

from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.offline.text import display_name, read_text

DEEPEST_NESTING = 100
MOST_VALUES_FROM_ALIASES = 1_000_000

_MERGE_TAG = "tag:yaml.org,2002:merge"
# Text pasted from a web page has these. To YAML they are letters, not indentation.
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u3000]")
_ODD_SPACE_FIX = "replace the non-breaking or invisible spaces here with ordinary ones"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Makes only what JSON has, as kubectl does."""


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_scalar)


class Document(NamedTuple):
    value: Any
    source: str
    node: yaml.Node

    def place(self, path: FieldPath = ()) -> str:
        """`file:line` of the field, or of as much of its path as exists."""
        return f"{self.source}:{self.line(path)}"

    def line(self, path: FieldPath) -> int:
        return self._descend(path)[1] + 1

    def part(self, path: FieldPath, value: Any) -> "Document":
        return Document(value, self.source, self._descend(path)[0])

    def keys_without_value(self, path: FieldPath) -> list[str]:
        node = self._descend(path)[0]
        entries = node.value if isinstance(node, yaml.MappingNode) else ()
        return [key.value for key, value in entries if value.tag.endswith(":null")]

    def describe(self, error: FieldError) -> str:
        return f"{self.place(error.path)}: {error}"

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise BadInputError(self.describe(error)) from error

    def _descend(self, path: FieldPath) -> tuple[yaml.Node, int]:
        node, line = self.node, self.node.start_mark.line
        for step in path:
            entries: dict[object, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                entries = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                entries = {index: (item, item) for index, item in enumerate(node.value)}
            if step not in entries:
                break
            line, node = entries[step][0].start_mark.line, entries[step][1]
        return node, line


def read_documents(name: str) -> list[Document]:
    return parse_documents(read_text(name), display_name(name))


def parse_documents(text: str, source: str) -> list[Document]:
    """Empty documents and null fields are left out, as the API server leaves them out."""
    text = _json_as_yaml(text)
    try:
        _check_size(text, source)
        documents = []
        loader = _Loader(text)
        while loader.check_node():
            node = loader.get_node()
            _check_keys(node, source, set())
            value = _without_nulls(_construct(loader, node))
            if value is not None:
                documents.append(Document(value, source, node))
    except yaml.YAMLError as error:
        raise BadInputError(_describe_syntax_error(error, text, source)) from error
    return documents


def _construct(loader: _Loader, node: yaml.Node) -> Any:
    try:
        return loader.construct_document(node)
    except (ValueError, LookupError) as error:
        problem = "a number or tagged value in this document cannot be read"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, but for tabs, characters escaped as two halves, and objects in a row."""
    if not re.match(r'\s*[{\[]\s*["{]', text):
        return text

    def joined(match: re.Match[str]) -> str:
        return bytes.fromhex(match[1] + match[2]).decode("utf-16-be") if match[1] else match[0]

    halves = r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    separate = re.sub(r"(\}\s*\n)\{", r"\1--- {", text.replace("\t", " "))
    return re.sub(halves, joined, separate)


def _check_size(text: str, source: str) -> None:
    """Runs on the flat stream of events, before anything recurses or expands an alias."""
    open_values: list[tuple[str | None, int, int]] = []  # anchor, values and depth before it
    anchored: dict[str, tuple[int, int]] = {}  # values and depth within
    values = from_aliases = deepest = 0
    for event in yaml.parse(text, _Loader):
        depth = len(open_values)
        values += 1
        problem = None
        if isinstance(event, yaml.CollectionStartEvent):
            open_values.append((event.anchor, values, deepest))
            deepest = depth + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = open_values.pop()
            if anchor:
                anchored[anchor] = values - values_before, deepest - depth + 1
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _, _ in open_values):
                problem = "this alias stands inside its own anchor; remove it"
            size, levels = anchored.get(event.anchor or "", (1, 0))
            values, from_aliases = values + size, from_aliases + size
            deepest = max(deepest, depth + levels)
        if deepest > DEEPEST_NESTING:
            problem = f"nested more than {DEEPEST_NESTING} deep; flatten it"
        if from_aliases > MOST_VALUES_FROM_ALIASES:
            problem = f"aliases expand to over {MOST_VALUES_FROM_ALIASES:,} values; use fewer"
        if problem:
            assert event.start_mark
            raise BadInputError(f"{source}:{event.start_mark.line + 1}: {problem}")


def _check_keys(node: yaml.Node, source: str, seen: set[int]) -> None:
    """Of repeated keys YAML keeps the last, so a forgotten `---` would lose a whole object."""
    if isinstance(node, yaml.ScalarNode):
        if not node.style and re.match(rf"[\w./-]+:{_ODD_SPACE.pattern}", node.value):
            raise BadInputError(f"{source}:{node.start_mark.line + 1}: {_ODD_SPACE_FIX}")
        return
    if id(node) in seen:
        return
    seen.add(id(node))
    lines: dict[str, int] = {}
    for entry in node.value:
        key, child = entry if isinstance(node, yaml.MappingNode) else (None, entry)
        if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE_TAG:
            if not key.style and _ODD_SPACE.search(key.value):
                raise BadInputError(f"{source}:{key.start_mark.line + 1}: {_ODD_SPACE_FIX}")
            if key.value in lines:
                raise BadInputError(
                    f"{source}:{key.start_mark.line + 1}: {key.value} is given on line "
                    f"{lines[key.value]} too; remove one, or put --- between two objects"
                )
            lines[key.value] = key.start_mark.line + 1
        _check_keys(child, source, seen)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list | set) else value


def _describe_syntax_error(error: yaml.YAMLError, text: str, source: str) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        return f"{source}:{line}: this line has a control character; remove it"
    lines = text.split("\n")
    index = min(error.problem_mark.line, len(lines) - 1)
    fix = "check the indentation, quotes and brackets"
    if error.context_mark and error.context_mark.line < index:
        fix += f" from line {error.context_mark.line + 1} on"
    if "\t" in lines[index]:
        fix = "indent with spaces, not tabs"
    elif _ODD_SPACE.search("".join(lines[max(index - 1, 0) : index + 1])):
        fix = _ODD_SPACE_FIX
    elif lines[index].startswith("```"):
        fix = "remove Markdown's ``` lines"
    elif "{{" in lines[index]:
        fix = "if this is a Helm template, render it first with `helm template`"
    return f"{source}:{index + 1}: this is not valid YAML ({error.problem}); {fix}"
