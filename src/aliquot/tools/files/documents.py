"""YAML and JSON documents that know on which line each of their fields stands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml

from aliquot.model.errors import BadInputError, FieldError, FieldPath
from aliquot.tools.files.composer import ODD_SPACE, ODD_SPACE_FIX, Composer, MayRepeat
from aliquot.tools.files.outline import NULL, Outline
from aliquot.tools.files.stray_lines import refuse_json_comments, refuse_stray_lines
from aliquot.tools.files.text import display_name, read_text


class Document(NamedTuple):
    value: Any
    source: str
    outline: Outline
    row: int
    # If the value was put together from parts of the row: where each of its paths came from.
    origins: Mapping[FieldPath, FieldPath] = {}
    notes: Sequence[str] = ()

    def place(self, path: FieldPath = ()) -> str:
        """`file:line` of the field, or of as much of its path as exists."""
        return f"{self.source}:{self.line(path)}"

    def line(self, path: FieldPath) -> int:
        return self._descend(path)[1] + 1

    def part(self, path: FieldPath, value: Any) -> "Document":
        return Document(value, self.source, self.outline, self._descend(path)[0])

    @property
    def has_nulls(self) -> bool:
        return self.outline.has_nulls(self.row)

    def keys_without_value(self, path: FieldPath) -> list[str]:
        entries, shapes = self.outline.entries(self._descend(path)[0]), self.outline.shapes
        return [k for k, row in entries.items() if isinstance(k, str) and shapes[row] == NULL]

    def describe(self, error: FieldError) -> str:
        as_written = FieldError(self._as_written(error.path), error.problem)
        return f"{self.place(error.path)}: {as_written}"

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise BadInputError(self.describe(error)) from error

    def _as_written(self, path: FieldPath) -> FieldPath:
        for length in range(len(path), -1, -1) if self.origins else ():
            if path[:length] in self.origins:
                return *self.origins[path[:length]], *path[length:]
        return path

    def _descend(self, path: FieldPath) -> tuple[int, int]:
        """A row, and a line that counts from 0."""
        row, line = self.row, self.outline.lines[self.row]
        for step in self._as_written(path):
            if (child := self.outline.entries(row).get(step)) is None:
                break
            row, line = child, self.outline.key_lines[child]
        return row, line


def read_documents(name: str) -> list[Document]:
    return parse_documents(read_text(name), display_name(name))


def parse_documents(text: str, source: str, may_repeat: MayRepeat | None = None) -> list[Document]:
    """Empty documents and null fields are left out, as the API server leaves them out."""
    refuse_json_comments(text, source)
    text, documents = _json_as_yaml(text), []
    try:
        composer = Composer(text, source, may_repeat)
        for value, row in composer.documents():
            if value is not None:
                notes, composer.notes = tuple(composer.notes), []
                documents.append(Document(value, source, composer.outline, row, notes=notes))
    except yaml.YAMLError as error:
        refuse_stray_lines(text, source)
        raise BadInputError(_describe_syntax_error(error, text, source)) from error
    return documents


def only_one(documents: list[Document], source: str, if_empty: str) -> Document:
    if not documents:
        raise BadInputError(f"{source}: {if_empty}")
    if len(documents) > 1:
        raise BadInputError(f"{documents[1].place()}: expected one document; remove this one")
    return documents[0]


def _json_as_yaml(text: str) -> str:
    """JSON is YAML, but for tabs, characters escaped as two halves, and objects in a row."""
    if not re.match(r'\s*[{\[]\s*["{]', text):
        return text

    def joined(match: re.Match[str]) -> str:
        return bytes.fromhex(match[1] + match[2]).decode("utf-16-be") if match[1] else match[0]

    halves = r"\\\\|\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})"
    separate = re.sub(r"(\}\s*\n)\{", r"\1--- {", text.replace("\t", " "))
    return re.sub(halves, joined, separate)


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
    elif ODD_SPACE.search("".join(lines[max(index - 1, 0) : index + 1])):
        fix = ODD_SPACE_FIX
    elif "{{" in lines[index]:
        fix = "if this is a Helm template, render it first with `helm template`"
    return f"{source}:{index + 1}: this is not valid YAML ({error.problem}); {fix}"
