"""Keeps the webhook's certificate in its Secret, in use, and trusted by the API server."""

import asyncio
import logging
from base64 import b64decode, b64encode
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from aliquot.control.certificates.secret import TRUSTED, renewed
from aliquot.kube.client import STRATEGIC_MERGE, ApiError, Client, Object, Selection, object_path
from aliquot.kube.informer import Informer
from aliquot.model.errors import UnavailableError
from aliquot.model.installation import WEBHOOK_CONFIGURATION, WEBHOOK_SECRET, WEBHOOK_SERVICE
from aliquot.serving.lifetime import run_together, wait_at_most
from aliquot.serving.tls import CERTIFICATE, KEY, Identity, KeyPair

log = logging.getLogger(__name__)

CHECK_SECONDS = 10.0
_CONFLICT = 409
_CONFIGURATION = Selection(
    "mutatingwebhookconfigurations",
    f"metadata.name={WEBHOOK_CONFIGURATION}",
    api="/apis/admissionregistration.k8s.io/v1",
)


class _Stored(NamedTuple):
    key: str
    version: str
    values: Mapping[str, bytes]  # a Secret's data, or what each entry of the webhook trusts


class CertificateKeeper:
    """Every replica runs one. A write names the version that it read, so the first one wins."""

    def __init__(self, client: Client, namespace: str, turn: timedelta) -> None:
        self.identity = Identity()
        self._client = client
        self._namespace = namespace
        self._turn = turn
        self._changed = asyncio.Event()
        secret = Selection("secrets", f"metadata.name={WEBHOOK_SECRET}", namespace)
        self._secret = Informer(client, secret, _secret, lambda *_: self._changed.set())
        self._webhooks = Informer(client, _CONFIGURATION, _webhooks, lambda *_: self._changed.set())

    async def sync(self) -> None:
        while True:
            await self._secret.sync()
            await self._webhooks.sync()
            if await self._settle():
                return

    async def run(self) -> None:
        await run_together(self._secret.run(), self._webhooks.run(), self._keep_settled())

    async def _keep_settled(self) -> None:
        while True:
            await wait_at_most(min(CHECK_SECONDS, self._turn.total_seconds()), self._changed)
            try:
                await self._settle()
            except UnavailableError as error:
                log.warning("cannot keep the webhook's certificate up: %s", error)

    async def _settle(self) -> bool:
        """Makes at most one write, and says whether none was needed."""
        secret = self._secret.items.get(WEBHOOK_SECRET)
        if secret is None:
            raise UnavailableError(
                f"there is no Secret {self._namespace}/{WEBHOOK_SECRET}; "
                "`helm upgrade` puts it back, or pass --tls-dir"
            )
        host = f"{WEBHOOK_SERVICE}.{self._namespace}.svc"
        wanted = renewed(secret.values, host, self._turn, datetime.now(UTC))
        if any(secret.values.get(name) != value for name, value in wanted.items()):
            path = object_path("secrets", WEBHOOK_SECRET, self._namespace)
            await self._write(path, secret, {"data": {k: _text(v) for k, v in wanted.items()}})
            return False
        self.identity.present(KeyPair(wanted[CERTIFICATE], wanted[KEY]))
        return await self._spread_trust(wanted[TRUSTED])

    async def _spread_trust(self, trusted: bytes) -> bool:
        webhooks = self._webhooks.items.get(WEBHOOK_CONFIGURATION)
        if webhooks is None or all(bundle == trusted for bundle in webhooks.values.values()):
            return True
        entries = [
            {"name": n, "clientConfig": {"caBundle": _text(trusted)}} for n in webhooks.values
        ]
        path = f"{_CONFIGURATION.path}/{WEBHOOK_CONFIGURATION}"
        await self._write(path, webhooks, {"webhooks": entries})
        return False

    async def _write(self, path: str, read: _Stored, change: Object) -> None:
        patch = change | {"metadata": {"resourceVersion": read.version}}
        try:
            await self._client.patch(path, patch, STRATEGIC_MERGE)
        except ApiError as error:
            if error.status != _CONFLICT:
                raise


def _text(value: bytes) -> str:
    return b64encode(value).decode()


def _secret(raw: Object) -> _Stored:
    return _stored(raw, raw.get("data", {}))


def _webhooks(raw: Object) -> _Stored:
    entries = raw.get("webhooks", ())
    return _stored(
        raw, {each["name"]: each["clientConfig"].get("caBundle", "") for each in entries}
    )


def _stored(raw: Object, encoded: Mapping[str, str]) -> _Stored:
    values = {name: b64decode(text or "") for name, text in encoded.items()}
    return _Stored(raw["metadata"]["name"], raw["metadata"]["resourceVersion"], values)
