"""Takes what looks like a credential out of free text, such as a log."""

import re

REMOVED = "[removed]"

_WORDS = "token|passw(?:or)?d|secret|credentials?|(?:api|access|private)[_-]?key|authorization"
# Each pattern keeps its first group.
_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)",
        r"()\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*",  # a JSON web token
        r"(\b(?:bearer|basic) +)[\w.~+/=-]{8,}",
        r"(://)[^/\s@]+(?=@)",
        rf"""((?:{_WORDS})[\w-]{{0,20}}["']? *[=:] *)(?:"[^"\n]*"|'[^'\n]*'|\S+)""",
        rf"(--[\w-]{{0,20}}(?:{_WORDS}) +)\S+",
    )
)


def redact(text: str) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\1{REMOVED}", text)
    return text


def redact_all(value: object) -> object:
    """Each text in a JSON value."""
    if isinstance(value, dict):
        return {key: redact_all(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redact_all, value))
    return redact(value) if isinstance(value, str) else value
