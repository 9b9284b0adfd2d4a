"""The mutating webhook: `admission`, in the API server's words."""

import base64
import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from aliquot.admission.admit import Admission, Object, admit, admit_pod_update, refuse_forgery
from aliquot.admission.elastic import refuse_bad_wish
from aliquot.admission.frameworks import miscounted_cards
from aliquot.admission.kinds import KINDS, POD, Kind
from aliquot.admission.kueue import is_queued
from aliquot.admission.limit_ranges import take_bounds, why_outside
from aliquot.admission.patch import json_patch
from aliquot.admission.policy import Namespace
from aliquot.admission.quotas import idle_quota_keys
from aliquot.control.webhook.claims import ClaimFront
from aliquot.control.webhook.limit_ranges import LimitRanges
from aliquot.control.webhook.workers import Workers
from aliquot.kube.client import ApiError, Client, object_path
from aliquot.model.cluster import namespace_settings
from aliquot.model.config import Config
from aliquot.model.errors import AliquotError, BadInputError, UnavailableError
from aliquot.model.podspec import field_at
from aliquot.model.quota import PodInfo, parse_quota, traits_of
from aliquot.placement.filter.feasibility import Bounds
from aliquot.placement.placer import Placer
from aliquot.placement.state import shared_quota
from aliquot.placement.state.quota import Standing
from aliquot.serving.http import json_response, read_json

log = logging.getLogger(__name__)

PATH = "/admit"
FORGERY_PATH = "/check-origin"
RESIZE_PATH = "/check-resize"
QUOTA_PATH = "/check-quota"


class Question(msgspec.Struct, rename="camel"):
    uid: str
    kind: dict[str, str]
    operation: str
    object: Object
    namespace: str = ""
    old_object: Object | None = None


class Review(msgspec.Struct):
    request: Question


class Webhook:
    def __init__(
        self,
        client: Client,
        placer: Placer,
        ranges: LimitRanges | None = None,
        claims: ClaimFront | None = None,
    ) -> None:
        self._claims = claims
        self._ranges = ranges or LimitRanges()
        self._placer = placer
        self._client = client
        self._config = placer.config
        self._workers = Workers()

    def routes(self) -> list[web.RouteDef]:
        paths = PATH, FORGERY_PATH, RESIZE_PATH, QUOTA_PATH
        return [web.post(path, self._review) for path in paths]

    async def _review(self, request: web.Request) -> web.Response:
        question = (await read_json(request, Review)).request
        try:
            decide = await self._rule_for(question, request.path)
            answer = await self._workers.run(
                lambda: _allowing(question.object, decide()), len(await request.read())
            )
        except AliquotError as error:
            code = 503 if isinstance(error, UnavailableError) else 403
            answer = {"allowed": False, "status": {"code": code, "message": str(error)}}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return json_response(review | {"response": {"uid": question.uid, **answer}})

    async def _rule_for(self, question: Question, path: str) -> Callable[[], Admission | None]:
        """It reads nothing that the event loop changes."""
        name, manifest, old = question.kind.get("kind", ""), question.object, question.old_object
        kind, config, where = KINDS.get(name), self._config, question.namespace
        if path == QUOTA_PATH:
            standings = list(self._placer.quotas.standings(where))
            if kind is POD:
                return partial(shared_quota.refuse_pod, standings, manifest, config)
            return partial(_check_count, standings, manifest, old or {}, config)
        if name == "ResourceQuota":
            return partial(self._admit_quota, manifest)
        if kind and path == FORGERY_PATH:
            return partial(refuse_forgery, kind, manifest)
        if kind is POD and path == PATH and question.operation == "UPDATE":
            return partial(admit_pod_update, manifest, old or {}, config)
        namespace = await self._namespace(where) if where else Namespace("", {})
        namespace = namespace._replace(ranges=self._ranges.of(where))
        if name == "LimitRange":
            return partial(_admit_limit_range, manifest, namespace, config)
        if kind is None:
            return partial(_admit_custom_resource, manifest, namespace, config)
        if self._claims and path == PATH:
            namespace = namespace._replace(
                claims=await self._claims.known_to(kind, manifest, where)
            )
        bounds = self._placer.bounds(where)
        if path == RESIZE_PATH:
            return partial(_check_resize, manifest, old or {}, namespace, bounds)
        standings = list(self._placer.quotas.standings(where))
        return partial(_admit, kind, question, namespace, bounds, standings)

    def _admit_quota(self, quota: Object) -> Admission:
        """It only warns. What cannot be read is for the API server to refuse."""
        with suppress(BadInputError):
            idle = idle_quota_keys(quota, self._config)
            return Admission(quota, warnings=tuple(warning for _, warning in idle))
        return Admission(quota)

    async def _namespace(self, namespace: str) -> Namespace:
        """Not from a cache: one `kubectl apply` often labels a namespace and then fills it.

        Any pod can call us, so neither the API server's words nor which names exist are passed on.
        """
        try:
            found = await self._client.get(object_path("namespaces", namespace))
        except ApiError as error:
            if error.status == 404:
                return Namespace(namespace, {})
            log.warning("cannot read the namespace %r: %s", namespace, error)
            raise UnavailableError("aliquot cannot read the namespace; try again") from error
        metadata = found.get("metadata", {})
        labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
        return Namespace(namespace, namespace_settings(labels, annotations))


def _admit(
    kind: Kind, question: Question, namespace: Namespace, bounds: Bounds, standings: list[Standing]
) -> Admission:
    """A pod that can never fit is still admitted, since a node may be added or a quota raised."""
    manifest, old = question.object, question.old_object
    admission = admit(kind, manifest, namespace, bounds.config, lambda: bounds.kinds, old)
    if kind is POD and admission.request:
        shared_quota.refuse_pod(standings, admission.object, bounds.config)
    if admission.request:
        traits = traits_of(field_at(manifest, (*kind.pod_path, "spec")))
        if infeasible := bounds.why_infeasible(
            PodInfo("", namespace.name, admission.request, traits)
        ):
            return admission._replace(warnings=(*admission.warnings, str(infeasible)))
    return admission


def _check_resize(pod: Object, old: Object, namespace: Namespace, bounds: Bounds) -> None:
    new, before = (field_at(each, ("metadata", "annotations")) or {} for each in (pod, old))
    outside = partial(
        why_outside, namespace=namespace, config=bounds.config, fleet=lambda: bounds.kinds
    )
    refuse_bad_wish(new, before, is_queued(POD, old), outside)


def _check_count(standings: list[Standing], quota: Object, old: Object, config: Config) -> None:
    if any(standing.is_shared for standing in standings):
        shared_quota.refuse_count(standings, parse_quota(quota), parse_quota(old), config)


def _admit_limit_range(manifest: Object, namespace: Namespace, config: Config) -> Admission:
    result = deepcopy(manifest)
    take_bounds(result, namespace, config)
    return Admission(result)


def _admit_custom_resource(manifest: Object, namespace: Namespace, config: Config) -> Admission:
    return Admission(manifest, warnings=tuple(miscounted_cards(manifest, namespace, config)))


def _allowing(original: Object, admission: Admission | None) -> dict[str, Any]:
    admission = admission or Admission(original)
    answer: dict[str, Any] = {"allowed": True, "warnings": admission.warnings}
    if patch := list(json_patch(original, admission.object)):
        answer["patchType"] = "JSONPatch"
        answer["patch"] = base64.b64encode(msgspec.json.encode(patch)).decode()
    return answer
