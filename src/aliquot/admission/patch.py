"""The JSON Patch from an object to its rewrite.

It looks for no moves. A general differ does, which is quadratic in the number of changes.
"""

from collections.abc import Iterator
from typing import Any


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from ({"op": "remove", "path": _under(path, key)} for key in old if key not in new)
        for key, value in new.items():
            if key in old:
                yield from json_patch(old[key], value, _under(path, key))
            else:
                yield {"op": "add", "path": _under(path, key), "value": value}
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            yield from json_patch(before, after, f"{path}/{index}")
    else:
        yield {"op": "replace", "path": path, "value": new}


def _under(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
