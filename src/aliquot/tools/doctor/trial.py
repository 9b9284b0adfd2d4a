"""Shows the API server a GPU pod in a dry run, which takes the way that a tenant's pod does."""

from aliquot.kube.client import ApiError, Client, Object
from aliquot.model import keys
from aliquot.model.config import Config
from aliquot.tools.smoke.asking import SLICE_MIB, restricted_context


async def try_gpu_pod(client: Client, namespace: str | None, config: Config) -> Object | ApiError:
    """The pod as it would have been stored, or the refusal."""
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
        "spec": {"containers": [container], "securityContext": restricted_context()},
    }
    try:
        return await client.create("pods", where, pod, dry_run=True)
    except ApiError as error:
        return error
