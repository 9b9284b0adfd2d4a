"""Knows whether claims are served here, tells the agents, and finds a pod's templates."""

import asyncio
import logging

from aliquot.admission.kinds import POD, Kind
from aliquot.kube.claims import look_up, why_claims_are_off
from aliquot.kube.client import ApiError, Client, Object
from aliquot.kube.running_config import publish_claims
from aliquot.model.claims import Claims
from aliquot.model.config import Config
from aliquot.model.errors import FieldError, UnavailableError
from aliquot.model.podspec import ResourceClaim, field_at
from aliquot.model.validation import convert

log = logging.getLogger(__name__)

CHECK_SECONDS, RETRY_SECONDS = 300.0, 10.0
PATIENCE_SECONDS = 1.0


class ClaimFront:
    def __init__(self, client: Client, own_namespace: str, config: Config) -> None:
        self.why_off = "aliquot has not found out whether the cluster can serve them; try again"
        self._client = client
        self._own_namespace = own_namespace
        self._config = config
        self._published: str | None = None

    async def sync(self) -> None:
        try:
            self.why_off = await why_claims_are_off(self._client, self._own_namespace, self._config)
            if self.why_off != self._published:
                await publish_claims(self._client, self._own_namespace, self.why_off)
                self._published = self.why_off
                log.info("DRA claims are %s", f"off: {self.why_off}" if self.why_off else "served")
        except ApiError as error:
            self._published = None
            log.warning("cannot find out whether claims can be served: %s", error)

    async def run(self) -> None:
        """The API server may be upgraded, or started with other gates."""
        while True:
            await asyncio.sleep(RETRY_SECONDS if self._published is None else CHECK_SECONDS)
            await self.sync()

    async def known_to(self, kind: Kind, manifest: Object, namespace: str) -> Claims:
        """As with the namespace, not from a cache."""
        named = field_at(manifest, (*kind.pod_path, "spec", "resourceClaims"))
        if not (named and namespace):
            return Claims()
        must_exist = kind is POD and not self.why_off
        try:
            claims = convert(named, list[ResourceClaim])
            known = await look_up(self._client, namespace, claims, PATIENCE_SECONDS * must_exist)
        except FieldError:  # Admission names it.
            return Claims()
        except ApiError as error:
            log.warning("cannot read a claim in %r: %s", namespace, error)
            raise UnavailableError("aliquot cannot read the pod's claims; try again") from error
        absent = known.absent if must_exist else frozenset()
        return known._replace(absent=absent, why_off=self.why_off)
