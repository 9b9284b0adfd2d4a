"""Warns of a ResourceQuota's GPU keys that hold nobody, or everybody by mistake."""

import re
from collections.abc import Iterator
from itertools import islice

from aliquot.admission.forms import FOREIGN_PREFIXES, is_known_key, known_keys
from aliquot.admission.spelling import LONGEST_KEY, nearest
from aliquot.model.config import Config
from aliquot.model.keys import HAMI_PRIORITY, MEMORY, TOTALS
from aliquot.model.names import SEAT
from aliquot.model.podspec import field_at
from aliquot.model.quota import parse_quota

# The API server runs this too, in RE2.
MEANT_FOR_A_GPU = "(?i)(gpu|/mig)[^/]*$|aliquot[.]dev/"
_MOST_WARNINGS = 8


def idle_quota_keys(quota: object, config: Config) -> list[tuple[str, str]]:
    """Each key, with its warning. Raises FieldError for a malformed quota."""
    return list(islice(_idle(quota, config), _MOST_WARNINGS))


def is_gpu_quota_key(key: str) -> bool:
    resource = _resource_of(key)
    is_for_others = resource == SEAT or resource.startswith(("count/", *FOREIGN_PREFIXES))
    return not is_for_others and bool(re.search(MEANT_FOR_A_GPU, key[:LONGEST_KEY]))


def _idle(quota: object, config: Config) -> Iterator[tuple[str, str]]:
    limits = {limit.key: limit for limit in parse_quota(quota).limits}
    for key in filter(is_gpu_quota_key, field_at(quota, ("spec", "hard")) or ()):
        resource, limit = _resource_of(key), limits.get(key)
        if resource in TOTALS and not key.startswith("requests."):
            yield key, f"{key} limits nothing; write requests.{resource}"
        elif not (resource in TOTALS or is_known_key(resource, config)):
            known = [each for each in known_keys(config) if each != HAMI_PRIORITY]
            fix = f"did you mean requests.{nearest(resource, known) or MEMORY}?"
            yield key, f"{key[:LONGEST_KEY]} counts no pod of aliquot's; {fix}"
        elif limit is None:
            yield key, f"{key} limits nothing; write requests.{key}"
        elif limit.lacks_unit:
            yield key, f"{key} without a unit is bytes; write {limit.hard}Mi or {limit.hard}Gi"


def _resource_of(key: str) -> str:
    return key.removeprefix("requests.").removeprefix("limits.")
