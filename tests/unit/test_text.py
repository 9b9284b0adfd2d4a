"""From a file's bytes to its text, and stray lines in JSON."""

import json

import pytest

from aliquot.model.errors import BadInputError
from aliquot.tools.files.stray_lines import refuse_json_comments
from aliquot.tools.files.text import SPREADSHEETS, decode_text, read_json_text

TEXTS = ["", "{}", "# é\na: 1", "\t\x1b[4mGPU0\x1b[0m\n" * 9, "a: 合計 🚀\n", "ÄÖÜßÄÖÜ§±\na\x01"]


@pytest.mark.parametrize("text", TEXTS)
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_text_that_is_no_prose_keeps_its_characters(text, encoding):
    assert decode_text(text.encode(encoding), "f") == text
    assert decode_text(text.encode(encoding), "f", SPREADSHEETS) == text


@pytest.mark.parametrize("text", ["a: 1\n# é", "a: 1\n# ét"])
def test_only_a_spreadsheet_may_be_in_windows_1252(text):
    assert decode_text(text.encode("cp1252"), "f", SPREADSHEETS) == text
    with pytest.raises(BadInputError, match=r"f:2: .* save the file as UTF-8"):
        decode_text(text.encode("cp1252"), "f")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n  // one card\n  "kind": "Pod"\n}', ":2: JSON has no // comments"),
        ('// a pod\n{"kind": "Pod"}', ":1: JSON has no // comments"),
        ('{"a": "http://b",\n"c": 1 // it\'s one\n}', ":2: JSON has no // comments"),
        ('{"a": 1// one\n}', ":1: JSON has no // comments"),
        ('/* two\nlines */\n[{"a": 1}]', r":1: JSON has no /\* \*/ comments"),
        ('{"a":/* b */ 1}', r":1: JSON has no /\* \*/ comments"),
        ('```json\n{"a": 1}\n```\n', ":1: remove Markdown's ``` lines"),
    ],
)
def test_a_stray_line_in_json_is_named(tmp_path, text, message):
    (tmp_path / "f").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_json_text(str(tmp_path / "f"))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"a": 'say " // b', "c": "/* d */"}),
        """{"a": http://b, "c": ' // d', "e": /tmp/*} # // f""",
        '{"a": 1}\n---\ncode: |\n  // b',
        "code: |\n  // b",
    ],
)
def test_slashes_that_are_no_comment_pass(text):
    assert refuse_json_comments(text, "f") is None
