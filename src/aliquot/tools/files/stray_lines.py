"""What people leave in a YAML or JSON file, and a parser would blame on something else."""

import re
from typing import NoReturn

from aliquot.model.errors import BadInputError

_COMMENT = r"//[^\n]*|/\*(?s:.*?)\*/"
_START_OF_JSON = re.compile(rf'(?:\s|{_COMMENT})*+[{{\[](?:\s|{_COMMENT})*+["{{]')
# Strings and YAML's own comments are matched only to be passed over.
_TOKEN = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*'|#.*|"""
    r"""(?:(?<![^\s,{}\[\]"])|(?<=":)|(?<=[0-9])(?=//))(//|/\*)"""
)
HELMS_REPORT = "Helm's report of an install is no manifest; give what `helm template` prints"
_STRAY_LINES = {
    "```": "remove Markdown's ``` lines",
    "<<<<<<< ": "this is a merge conflict; resolve it",
    r"\$ |(cat|kubectl) .*<<": "this is a shell's command; remove it",
    "LAST DEPLOYED: ": HELMS_REPORT,
}


def refuse_json_comments(text: str, source: str) -> None:
    """Any other text passes, and so does what follows JSON in a YAML stream."""
    if ("//" in text or "/*" in text) and _START_OF_JSON.match(text):
        for token in _TOKEN.finditer(text.partition("\n---")[0]):
            if token[1]:
                kind = "//" if token[1] == "//" else "/* */"
                _refuse(source, token, f"JSON has no {kind} comments; remove this one")


def refuse_stray_lines(text: str, source: str) -> None:
    for start, problem in _STRAY_LINES.items():
        if found := re.search(f"(?m)^(?:{start})", text):
            _refuse(source, found, problem)


def _refuse(source: str, found: re.Match[str], problem: str) -> NoReturn:
    line = found.string.count("\n", 0, found.start()) + 1
    raise BadInputError(f"{source}:{line}: {problem}")
