"""Holds what Kubernetes counts in a quota to the room that aliquot's pods have left in it.

Kubernetes counts another plugin's pods, and the totals with which ours were admitted. It sees
neither our pods under a vendor's key, nor what they have grown by.
"""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.podspec import Pod
from aliquot.model.quota import Quota, traits_of
from aliquot.model.validation import convert
from aliquot.placement.state.metering import in_our_unit
from aliquot.placement.state.quota import Standing


def refuse_pod(standings: Iterable[Standing], raw: dict[str, Any], config: Config) -> None:
    if shared := [standing for standing in standings if standing.is_shared]:
        pod, traits = convert(raw, Pod), traits_of(raw["spec"])
        for standing in (each for each in shared if each.quota.covers(traits)):
            if more := pod.demand(standing.limit.resource):
                _refuse_beyond(standing, standing.limit.counted_by_kubernetes + more, config)


def refuse_count(standings: Iterable[Standing], new: Quota, old: Quota, config: Config) -> None:
    """For the API server's own write of a quota's status, which admits pods one batch at a time.

    Pods that arrive together all pass `refuse_pod`, since none is counted yet.
    """
    before = {limit.key: limit.counted_by_kubernetes for limit in old.limits}
    risen = {
        limit.key: limit
        for limit in new.limits
        if limit.counted_by_kubernetes > before.get(limit.key, 0)
    }
    for standing in (each for each in standings if each.is_shared and each.quota.key == new.key):
        if limit := risen.get(standing.limit.key):
            _refuse_beyond(standing._replace(limit=limit), limit.counted_by_kubernetes, config)


def _refuse_beyond(standing: Standing, counted: Fraction, config: Config) -> None:
    """It gives no name or figure of the quota, since any pod can call the webhook."""
    limit = standing.limit
    theirs, hard = (in_our_unit(limit.resource, n, config) for n in (counted, limit.hard))
    if standing.ours + theirs > hard:
        raise RefusedError(
            (),
            f"exceeded quota on {limit.key}, with what aliquot's pods hold beyond Kubernetes' own "
            f"count; see: aliquot inspect --quota -n {standing.quota.namespace}",
        )
