"""The limiter's includes run one way."""

import graphlib
import re

from native import build

LIMITER = build.NATIVE / "limiter"
MAY_INCLUDE = {
    "core": {"core"},
    "memory": {"core", "memory"},
    "compute": {"core", "compute"},
    "hooks": {"core", "memory", "compute", "hooks"},
}
SHARED = {path.name for part in ("common", "fatbin") for path in (build.NATIVE / part).glob("*.h")}


def includes():
    """For each module, the others that its source or its header includes, as `core/grant`."""
    found = {}
    for path in LIMITER.rglob("*.[ch]"):
        module = str(path.relative_to(LIMITER).with_suffix(""))
        headers = set(re.findall(r'(?m)^#include "(.+)"', path.read_text())) - SHARED
        found.setdefault(module, set()).update({h.removesuffix(".h") for h in headers} - {module})
    return found


def part_of(module):
    return module.partition("/")[0]


def test_each_part_includes_only_the_parts_below_it():
    used = {}
    for module, others in includes().items():
        used.setdefault(part_of(module), set()).update(map(part_of, others))
    assert used == MAY_INCLUDE


def test_no_modules_include_each_other():
    graph = includes()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
