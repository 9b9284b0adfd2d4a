"""The kubelet's DRA plugin. It gives no device, and stops a pod that would start without a GPU."""

import asyncio
import logging
import secrets
from typing import Any

import grpc

from aliquot.agent.context import Context
from aliquot.agent.dra.tickets import Tickets
from aliquot.agent.kubelet.api import decode, encode
from aliquot.kube.client import ApiError, Object, list_all
from aliquot.kube.objects import live_pod, pods_on
from aliquot.model.claims import DRIVER, FORM
from aliquot.model.pod import LivePod
from aliquot.model.podspec import field_at
from aliquot.serving.lifetime import run_together

log = logging.getLogger(__name__)

POLL_SECONDS, RETRY_SECONDS = 1.0, 30.0
NOT_ADMITTED = (
    "aliquot did not admit this pod, so it has no GPU. It was made before its "
    "ResourceClaimTemplate, while aliquot's control was down, or in an exempt namespace; "
    "create it anew"
)


class DraDriver:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._folder = context.settings.kubelet_folder / "plugins_registry"
        self._is_registered = False

    async def run(self) -> None:
        """Once it has served, it goes on: a pod with a claim cannot end without it."""
        while not (self._context.config.serves_claims or any(map(_has_claim, self._pods))):
            await asyncio.sleep(POLL_SECONDS)
        tickets = Tickets(self._context, lambda: self._is_registered)
        await run_together(self._keep_serving(), tickets.run())

    @property
    def _pods(self) -> list[LivePod]:
        return list(self._context.pods.values())

    async def _keep_serving(self) -> None:
        while True:
            try:
                await self._serve()
            except (RuntimeError, OSError) as error:
                log.warning("cannot serve claims in %s: %s", self._folder, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _serve(self) -> None:
        """The kubelet finds the socket by itself, also after a restart."""
        for earlier in self._folder.glob("aliquot*.sock"):
            earlier.unlink(missing_ok=True)
        socket = self._folder / f"aliquot-{secrets.token_hex(4)}.sock"
        server = grpc.aio.server(handlers=self._handlers())
        server.add_insecure_port(f"unix:{socket}")
        await server.start()
        try:
            while socket.exists():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._is_registered = False
            await server.stop(grace=None)

    def _handlers(self) -> list[Any]:
        services = {
            "pluginregistration.Registration": {
                "GetInfo": self._info,
                "NotifyRegistrationStatus": self._note_status,
            },
            "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
                "NodePrepareResources": self._prepare,
                "NodeUnprepareResources": self._unprepare,
            },
        }
        unary = grpc.unary_unary_rpc_method_handler
        return [
            grpc.method_handlers_generic_handler(name, {m: unary(f) for m, f in methods.items()})
            for name, methods in services.items()
        ]

    async def _info(self, request: bytes, context: Any) -> bytes:
        versions = ["v1.DRAPlugin"]
        return encode("PluginInfo", type="DRAPlugin", name=DRIVER, supported_versions=versions)

    async def _note_status(self, request: bytes, context: Any) -> bytes:
        status = decode("RegistrationStatus", request)
        self._is_registered = status.plugin_registered
        if status.error:
            log.warning("the kubelet refuses %s: %s", DRIVER, status.error)
        self._context.changes.notify()
        return encode("Empty")

    async def _prepare(self, request: bytes, context: Any) -> bytes:
        """The kubelet names only the claim. Our copy of the pods may be behind."""
        try:
            pods = pods_on(self._context.settings.node)
            admitted = {
                c for own in await list_all(self._context.client, pods, _claims) for c in own
            }
        except ApiError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"aliquot: {error}")
        results = {
            claim.uid: {} if (claim.namespace, claim.name) in admitted else {"error": NOT_ADMITTED}
            for claim in decode("Claims", request).claims
        }
        return encode("ClaimResults", claims=results)

    async def _unprepare(self, request: bytes, context: Any) -> bytes:
        return encode("ClaimResults", claims={c.uid: {} for c in decode("Claims", request).claims})


def _has_claim(pod: LivePod) -> bool:
    return any(each.form == FORM for each in pod.request.containers) if pod.request else False


def _claims(raw: Object) -> list[tuple[str, str]]:
    """Those that were made for a pod whose claims we have read."""
    statuses = field_at(raw, ("status", "resourceClaimStatuses"))
    if not (statuses and _has_claim(pod := live_pod(raw))):
        return []
    return [(pod.namespace, each.get("resourceClaimName", "")) for each in statuses]
