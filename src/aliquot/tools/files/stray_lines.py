"""What people leave in a JSON file, and a parser would blame on something else."""

import re

from aliquot.model.errors import BadInputError

_COMMENT = r"//[^\n]*|/\*(?s:.*?)\*/"
_START_OF_JSON = re.compile(rf'(?:\s|{_COMMENT})*+[{{\[](?:\s|{_COMMENT})*+["{{]')
# Strings and YAML's own comments are matched only to be passed over.
_TOKEN = re.compile(
    r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*'|#.*|"""
    r"""(?:(?<![^\s,{}\[\]"])|(?<=":)|(?<=[0-9])(?=//))(//|/\*)"""
)
_FENCE = re.compile(r"(?m)^```")


def refuse_json_comments(text: str, source: str) -> None:
    """Any other text passes, and so does what follows JSON in a YAML stream."""
    if ("//" in text or "/*" in text) and _START_OF_JSON.match(text):
        for token in _TOKEN.finditer(text.partition("\n---")[0]):
            if token[1]:
                kind = "//" if token[1] == "//" else "/* */"
                place = _place(source, text, token)
                raise BadInputError(f"{place}: JSON has no {kind} comments; remove this one")


def refuse_stray_lines(text: str, source: str) -> None:
    """For a file that can only be JSON."""
    if fence := _FENCE.search(text):
        raise BadInputError(f"{_place(source, text, fence)}: remove Markdown's ``` lines")
    refuse_json_comments(text, source)


def _place(source: str, text: str, found: re.Match[str]) -> str:
    line = text.count("\n", 0, found.start()) + 1
    return f"{source}:{line}"
