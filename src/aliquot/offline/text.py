"""From the bytes of a user's file to its text."""

import codecs
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from aliquot.model.errors import BadInputError

STANDARD_INPUT = "-"
LARGEST_FILE_MIB = 64
_SUFFIXES = (".yaml", ".yml", ".json")
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx and .ods, and .xls
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def expand_folders(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        if name == STANDARD_INPUT or not Path(name).is_dir():
            yield name
            continue
        files = [p for p in Path(name).iterdir() if p.suffix.lower() in _SUFFIXES and p.is_file()]
        if not files:
            raise BadInputError(f"{name}: this folder has no .yaml, .yml or .json file; name one")
        yield from sorted(str(file) for file in files if not file.name.startswith("."))


def display_name(name: str) -> str:
    return "standard input" if name == STANDARD_INPUT else name


def read_text(name: str, fallback: str | None = None) -> str:
    """`fallback` is the encoding of a file that has no mark and is not UTF-8."""
    most = LARGEST_FILE_MIB << 20
    try:
        if name == STANDARD_INPUT:
            data = sys.stdin.buffer.read(most + 1)
        else:
            with open(name, "rb") as file:
                data = file.read(most + 1)
    except OSError as error:
        raise BadInputError(f"{name}: {error.strerror}; check the path") from error
    if len(data) > most:
        raise BadInputError(f"{display_name(name)}: over {LARGEST_FILE_MIB} MiB; split it")
    return decode_text(data, display_name(name), fallback)


def decode_text(data: bytes, name: str, fallback: str | None = None) -> str:
    if data.startswith(_WORKBOOKS):
        form = "CSV" if fallback else "plain text"
        raise BadInputError(f"{name}: this is a workbook, a document or a ZIP; save it as {form}")
    encoding = next((known for mark, known in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if fallback and encoding == "utf-8":
            with suppress(UnicodeDecodeError):
                return decode_text(data.decode(fallback).encode(), name)
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInputError(
            f"{name}:{line}: this is not {encoding.upper()} text; save the file as UTF-8"
        ) from error
    # Files that were joined with `cat` keep a mark at the start of each.
    return re.sub("(?m)^\ufeff+", "", re.sub("\r\n?", "\n", text))
