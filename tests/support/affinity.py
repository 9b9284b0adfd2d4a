"""Short ways to write anti-affinity on cards."""

from aliquot.model.affinity import TOPOLOGY_KEY
from aliquot.model.podspec import PREFERRED, REQUIRED
from tests.support.builders import pod


def avoiding(app, weight=None, **changes):
    """Pass it as `spec`. Without a weight it is required."""
    term = {"topologyKey": TOPOLOGY_KEY, "labelSelector": {"matchLabels": {"app": app}}, **changes}
    weighted = {PREFERRED: [{"weight": weight, "podAffinityTerm": term}]}
    return {"affinity": {"podAntiAffinity": weighted if weight else {REQUIRED: [term]}}}


def labelled(app, name=None, **settings):
    return pod(name or app, metadata={"labels": {"app": app}}, **settings)
