"""Narrows a pod's choice of nodes to where its volumes are."""

from collections.abc import Callable, Iterable

from aliquot.kube.client import Client, Ignoring, object_path
from aliquot.model.podspec import field_at
from aliquot.model.pools import Terms
from aliquot.placement.pools.needs import Needs, node_terms

FRESH_SECONDS = 30.0
MOST_READS = 50  # claims in one round

_STORAGE = "/apis/storage.k8s.io/v1"

Claim = tuple[str, str]  # a namespace and a name


class Volumes:
    def __init__(self, client: Client, clock: Callable[[], float]) -> None:
        self._client = client
        self._clock = clock
        self._known: dict[Claim, tuple[float, Terms | str]] = {}  # with when it was read

    async def read(self, claims: Iterable[Claim]) -> None:
        """Forgets all others. Those that were read longest ago come first."""
        now, wanted = self._clock(), dict.fromkeys(claims)
        self._known = {claim: self._known[claim] for claim in wanted if claim in self._known}
        ages = {c: now - self._known[c][0] if c in self._known else float("inf") for c in wanted}
        due = sorted((c for c in wanted if ages[c] >= FRESH_SECONDS), key=lambda c: -ages[c])
        for claim in due[:MOST_READS]:
            self._known[claim] = now, await self._terms_of(*claim)

    def applied_to(self, needs: Needs, namespace: str) -> Needs:
        narrowed = needs._replace(claims=())
        for name in needs.claims:
            _, terms = self._known.get((namespace, name), (0, "its volumes have yet to be read"))
            if isinstance(terms, str):
                return Needs(obstacle=terms)
            narrowed = narrowed.within(terms)
        return narrowed

    async def _terms_of(self, namespace: str, name: str) -> Terms | str:
        get = self._client.get
        with Ignoring(400, 404):
            spec = (await get(object_path("persistentvolumeclaims", name, namespace))).get("spec")
            if volume_name := field_at(spec, ("volumeName",)):
                volume = await get(object_path("persistentvolumes", volume_name))
                return node_terms(field_at(volume, ("spec", "nodeAffinity", "required")))
            if kind := field_at(spec, ("storageClassName",)):
                storage = await get(object_path("storageclasses", kind, api=_STORAGE))
                if storage.get("volumeBindingMode") == "WaitForFirstConsumer":
                    allowed = storage.get("allowedTopologies", ())
                    return node_terms({"nodeSelectorTerms": list(map(_as_term, allowed))})
        return f"its claim {name} has no volume"


def _as_term(topology: dict[str, list[dict[str, object]]]) -> object:
    expressions = topology.get("matchLabelExpressions", ())
    return {"matchExpressions": [each | {"operator": "In"} for each in expressions]}
