"""Argo's `{{inputs.parameters.NAME}}`, as far as a workflow's own text settles it."""

import re
from collections.abc import Iterator
from typing import Any

_REFERENCE = re.compile(r"\{\{[^{}]*\}\}")
_PARAMETER = re.compile(r"\{\{\s*(?:workflow|inputs)\.parameters\.([\w-]+)\s*\}\}")
_UNKNOWN = "known-only-when-it-runs"
_LONGEST_VALUE = 256  # No size or label is longer, and a long one could be pasted in very often.


class UnknownRequest(Exception):
    pass


class Parameters:
    """One is known if the workflow gives its name only one value, wherever it does."""

    def __init__(self, workflow: Any) -> None:
        values: dict[str, set[str]] = {}
        for name, value in _given(workflow.get("spec")):
            handed_on = _PARAMETER.fullmatch(value)
            if not (handed_on and handed_on[1] == name):
                values.setdefault(name, set()).add(value)
        self._known = {
            name: value
            for name, (value, *others) in values.items()
            if not others and "{{" not in value and len(value) <= _LONGEST_VALUE
        }

    def filled_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.filled_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.filled_in, value))
        return _REFERENCE.sub(self._value_of, value) if isinstance(value, str) else value

    def without_unknown(self, value: Any) -> Any:
        """Raises UnknownRequest if that would change what the pod asks of GPUs."""
        if isinstance(value, list):
            return list(map(self.without_unknown, value))
        if not isinstance(value, dict):
            return value
        unknown = {k for k, item in value.items() if isinstance(item, str) and _UNKNOWN in item}
        if any("gpu" in key or "/mig-" in key for key in unknown):
            raise UnknownRequest
        unknown -= {"name", "mountPath"}
        return {k: self.without_unknown(item) for k, item in value.items() if k not in unknown}

    def _value_of(self, reference: re.Match[str]) -> str:
        parameter = _PARAMETER.fullmatch(reference[0])
        return self._known.get(parameter[1], _UNKNOWN) if parameter else _UNKNOWN


def _given(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _given(item, key)
    elif isinstance(value, dict) and key == "parameters":
        if "valueFrom" in value:
            yield str(value.get("name")), "{{}}"
        elif (given := value.get("value", value.get("default"))) is not None:
            yield str(value.get("name")), str(given)
    elif isinstance(value, dict):
        for inner, item in value.items():
            yield from _given(item, inner)
