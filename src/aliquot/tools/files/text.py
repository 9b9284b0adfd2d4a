"""From the bytes of a user's file to its text."""

import math
import re
import sys
from collections.abc import Sequence

from charset_normalizer import from_bytes

from aliquot.model.errors import BadInputError
from aliquot.tools.files.stray_lines import refuse_json_comments, refuse_stray_lines

STANDARD_INPUT = "-"
LARGEST_FILE_MIB = 64
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # .xlsx and .ods, and .xls
UNICODE = "utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"
SPREADSHEETS = *UNICODE, "cp1252"
# Every file that we read has some ASCII in it, and none begins with a NUL.
_HAS_OUR_SYNTAX = re.compile(r"(?s)(?!.?\0)(.*?[\n -~]|\Z)")


def display_name(name: str) -> str:
    return "standard input" if name == STANDARD_INPUT else name


def read_text(name: str, encodings: Sequence[str] = UNICODE) -> str:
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
    return decode_text(data, display_name(name), encodings)


def decode_text(data: bytes, name: str, encodings: Sequence[str] = UNICODE) -> str:
    """The first of `encodings` that fits."""
    if data.startswith(_WORKBOOKS):
        form = "CSV" if encodings == SPREADSHEETS else "plain text"
        raise BadInputError(f"{name}: this is a workbook, a document or a ZIP; save it as {form}")
    # Its own ranking is for prose, and takes a terminal's colour codes for Chinese.
    readings = from_bytes(
        data, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    for reading in sorted(readings, key=lambda each: encodings.index(each.encoding)):
        if _HAS_OUR_SYNTAX.match(text := str(reading)):
            # Files that were joined with `cat` keep a mark at the start of each.
            return re.sub("(?m)^\ufeff+", "", re.sub("\r\n?", "\n", text))
    line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
    raise BadInputError(f"{name}:{line}: this is not UTF-8 text; save the file as UTF-8")


def read_json_text(name: str) -> str:
    refuse_stray_lines(text := read_text(name), display_name(name))
    refuse_json_comments(text, display_name(name))
    return text
