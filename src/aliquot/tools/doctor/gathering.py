"""Reads the facts. It changes nothing: its one write is a dry run."""

import base64
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from aliquot.kube.agents import Agents, in_turns
from aliquot.kube.claims import PATH as DRA_PATH
from aliquot.kube.client import ApiError, Client, Object, Selection, list_all, object_path
from aliquot.kube.host_demand import demand_of
from aliquot.kube.lease import lease_path
from aliquot.kube.metadata import is_ready, labels_of, name_of
from aliquot.kube.nodes import chosen_names
from aliquot.kube.objects import (
    NODES,
    OTHER_PODS,
    OUR_PODS,
    QUOTAS,
    limits_of,
    live_pod,
    live_quota,
)
from aliquot.kube.running_config import read_stored_config
from aliquot.model import claims, keys, names
from aliquot.model.config import Config, Pool
from aliquot.model.errors import BadInputError
from aliquot.model.installation import WEBHOOK_CONFIGURATION, WEBHOOK_SECRET
from aliquot.model.podspec import field_at
from aliquot.model.pools import pool_of
from aliquot.tools.doctor.console import read_console
from aliquot.tools.doctor.facts import NAME_LABEL, Facts, ForeignPod, NodeFacts
from aliquot.tools.doctor.kueue import read_kueue
from aliquot.tools.doctor.plugins import has_gpus
from aliquot.tools.smoke.asking import RESTRICTED_CONTEXT, SLICE_MIB

T = TypeVar("T")

_WEBHOOKS = object_path(
    "mutatingwebhookconfigurations",
    WEBHOOK_CONFIGURATION,
    api="/apis/admissionregistration.k8s.io/v1",
)
_AUTOSCALER = "cluster-autoscaler"
_DEPLOYMENTS = Selection("deployments", api="/apis/apps/v1")
_DRA_OFFERS = Selection(
    "resourceslices", f"spec.driver={names.DRA_DRIVER}", api="/apis/resource.k8s.io/v1"
)
_TICKETS = _DRA_OFFERS._replace(fields=f"spec.driver={claims.DRIVER}")
_DEVICE_CLASS = object_path("deviceclasses", claims.DEVICE_CLASS, api=DRA_PATH)


class Scope(NamedTuple):
    own_namespace: str
    namespace: str | None = None  # for the pods that it tries
    nodes: Sequence[str] = ()  # none means all that show a GPU


async def chosen_nodes(
    client: Client, wanted: Sequence[str], pools: Sequence[Pool] = ()
) -> list[NodeFacts]:
    nodes = {node.name: node for node in await list_all(client, NODES, NodeFacts)}
    chosen = (nodes[name] for name in chosen_names(nodes, wanted))
    return [node for node in chosen if wanted or has_gpus(node) or pool_of(pools, node.labels)]


async def gather(client: Client, scope: Scope, passed_smoke_test: Sequence[str] = ()) -> Facts:
    denied: dict[str, ApiError] = {}

    async def optional(fact: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except ApiError as error:
            if error.status == 403:
                denied[fact] = error
            elif error.status != 404:
                raise
            return None

    own = scope.own_namespace
    webhooks = await optional("webhooks", read_webhooks(client, own))
    stored = await read_stored_config(client, own)
    config = stored.config or Config().exempting(own)
    in_own = await optional("own_pods", list_all(client, Selection("pods", namespace=own), dict))
    secret = await optional("certificate", client.get(object_path("secrets", WEBHOOK_SECRET, own)))
    pods = await optional("pods", list_all(client, OUR_PODS, live_pod)) or []
    quotas = await optional("quotas", list_all(client, QUOTAS, live_quota)) or []
    others = await optional("other_pods", list_all(client, OTHER_PODS, partial(foreign_pod, own)))
    tickets = await optional("ticket_nodes", list_all(client, _TICKETS, dict))
    facts = Facts(
        now=await client.clock(),  # before the Lease is read, so that a slow link cannot age it
        lease=await optional("lease", client.get(lease_path(own))),
        version=(await client.get("/version"))["gitVersion"],
        own_namespace=own,
        config=stored.config,
        config_problem=stored.problem,
        why_no_claims=stored.why_no_claims,
        ticket_nodes=frozenset(each["spec"].get("nodeName") for each in tickets or ()),
        has_device_class=bool(await optional("has_device_class", client.get(_DEVICE_CLASS))),
        quotas=quotas,
        own_pods=[pod for pod in in_own or () if labels_of(pod).get(NAME_LABEL) == "aliquot"],
        pods=pods,
        other_pods=others or (),
        webhooks=webhooks,
        certificate=base64.b64decode(field_at(secret, ("data", "tls.crt")) or ""),
        autoscalers=await optional("autoscalers", _find_autoscalers(client)) or (),
        console=await optional("console", read_console(client, own)),
        kueue=await optional("kueue", read_kueue(client)),
        denied=denied,
    )
    offers = await optional("nodes", list_all(client, _DRA_OFFERS, dict)) or ()
    under_dra = {offer["spec"].get("nodeName") for offer in offers}
    agent_pods = {pod["spec"].get("nodeName"): pod for pod in facts.component("agent")}
    agents = Agents(client)

    async def look_at(node: NodeFacts) -> NodeFacts:
        node = replace(
            node,
            agent_pod=agent_pods.get(node.name),
            has_dra_driver=node.name in under_dra,
            passed_smoke_test=node.name in passed_smoke_test,
        )
        return await _ask_agent(client, agents, node)

    nodes = await in_turns(look_at, await chosen_nodes(client, scope.nodes, config.pools))
    later = await list_all(client, OUR_PODS, live_pod) if pods else []
    return replace(
        facts,
        nodes=nodes,
        still_running=frozenset(container for pod in later for _, container in pod.running),
        trial=await _try_gpu_pod(client, scope.namespace, config) if facts.has_control else None,
    )


def foreign_pod(own_namespace: str, raw: Object) -> ForeignPod:
    metadata, host = raw["metadata"], demand_of(raw).host
    has_gpu = any(key.startswith(keys.FAMILIES) and n != "0" for key, n in limits_of(raw))
    owners = {each["kind"] for each in metadata.get("ownerReferences", ())}
    is_tied = has_gpu or raw["spec"].get("resourceClaims") or owners & {"DaemonSet", "Node"}
    could_move = any(host) and not is_tied and metadata["namespace"] != own_namespace
    return ForeignPod(metadata["namespace"], raw["spec"]["nodeName"], host, could_move)


async def read_webhooks(client: Client, own_namespace: str) -> Object:
    """They give away a wrong namespace, in which aliquot would seem to be absent."""
    webhooks = await client.get(_WEBHOOKS)
    found = field_at(webhooks, ("webhooks", 0, "clientConfig", "service", "namespace"))
    if found not in (None, own_namespace):
        raise BadInputError(f"aliquot is not in {own_namespace}; pass --aliquot-namespace {found}")
    return webhooks


async def _find_autoscalers(client: Client) -> list[str]:
    """A managed one runs out of sight, and shows only by the ConfigMap with its status."""
    with suppress(ApiError):
        await client.get(object_path("configmaps", f"{_AUTOSCALER}-status", "kube-system"))
        return [f"ConfigMap kube-system/{_AUTOSCALER}-status"]
    return [
        f"Deployment {found['metadata']['namespace']}/{name_of(found)}"
        for found in await list_all(client, _DEPLOYMENTS, dict)
        for container in found["spec"]["template"]["spec"]["containers"]
        if _AUTOSCALER in container.get("image", "") and found["spec"].get("replicas")
    ]


async def _ask_agent(client: Client, agents: Agents, node: NodeFacts) -> NodeFacts:
    if node.agent_pod and not is_ready(node.agent_pod):
        words = await _last_words(client, node.agent_pod)
        failures = await _mount_failures(client, node.agent_pod)
        return replace(node, last_words=words, mount_failures=failures)
    if node.endpoint is None:
        return node
    try:
        return replace(node, usage=await agents.usage(node.name, node.endpoint))
    except ApiError as error:
        return replace(node, silence=error)


async def _last_words(client: Client, pod: Object) -> str:
    """A container that has only just been restarted has said nothing yet."""
    path = object_path("pods", name_of(pod), pod["metadata"]["namespace"])
    for previous in ("false", "true"):
        with suppress(ApiError):
            if line := (await client.log(path, tailLines="1", previous=previous)).strip():
                return line
    return ""


async def _mount_failures(client: Client, pod: Object) -> list[str]:
    """Only an event says why a pod stays in ContainerCreating."""
    fields = f"involvedObject.uid={pod['metadata']['uid']},reason=FailedMount"
    if pod["status"].get("phase") == "Pending":
        with suppress(ApiError):
            events = Selection("events", fields, pod["metadata"]["namespace"])
            return sorted(set(await list_all(client, events, lambda event: event["message"])))
    return []


async def _try_gpu_pod(client: Client, namespace: str | None, config: Config) -> Object | ApiError:
    """A dry run, which takes the way of a tenant's pod. Gives the pod as stored, or the refusal."""
    where = namespace or client.context_namespace
    if where in config.exempt_namespaces:
        where = "default"
    container = {
        "name": "trial",
        "image": "never-pulled",
        "resources": {"limits": {keys.MEMORY: f"{SLICE_MIB}Mi", "cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "metadata": {"generateName": "aliquot-doctor-"},
        "spec": {"containers": [container], "securityContext": RESTRICTED_CONTEXT},
    }
    try:
        return await client.create("pods", where, pod, dry_run=True)
    except ApiError as error:
        return error
