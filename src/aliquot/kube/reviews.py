"""Has the API server issue a token, say whose a token is, and say what its owner may do."""

from aliquot.kube.client import Client, Object, object_path
from aliquot.model.tokens import USAGE_ACCOUNT, USAGE_TOKEN_SECONDS

_AUTHENTICATION = "authentication.k8s.io/v1"
_AUTHORIZATION = "authorization.k8s.io/v1"


async def request_usage_token(client: Client, own_namespace: str, audience: str) -> str:
    spec = {"audiences": [audience], "expirationSeconds": USAGE_TOKEN_SECONDS}
    request = {"apiVersion": _AUTHENTICATION, "kind": "TokenRequest", "spec": spec}
    path = object_path("serviceaccounts", USAGE_ACCOUNT, own_namespace)
    return str((await client.post(f"{path}/token", request))["status"]["token"])


async def owner_of(client: Client, token: str, audience: str | None) -> Object | None:
    """None if the token is not good for that audience. No audience means the API server's own."""
    spec = {"token": token, "audiences": [audience] if audience else None}
    review = {"apiVersion": _AUTHENTICATION, "kind": "TokenReview", "spec": spec}
    status = (await client.post(f"/apis/{_AUTHENTICATION}/tokenreviews", review))["status"]
    is_meant = audience is None or audience in status.get("audiences", ())
    return dict(status["user"]) if status.get("authenticated") and is_meant else None


async def may_get(client: Client, user: Object, path: str) -> bool:
    """`path` is one of RBAC's `nonResourceURLs`."""
    return await _allows(client, user, {"nonResourceAttributes": {"verb": "get", "path": path}})


async def may(
    client: Client, user: Object, verb: str, resource: str, namespace: str | None
) -> bool:
    """`resource` is as kubectl writes it. No namespace means all of them."""
    name, _, group = resource.partition(".")
    asked = {"verb": verb, "resource": name, "group": group, "namespace": namespace}
    return await _allows(client, user, {"resourceAttributes": asked})


async def _allows(client: Client, user: Object, question: Object) -> bool:
    spec = {key: user.get(key) for key in ("uid", "groups", "extra")}
    spec |= {"user": user["username"], **question}
    review = {"apiVersion": _AUTHORIZATION, "kind": "SubjectAccessReview", "spec": spec}
    answer = await client.post(f"/apis/{_AUTHORIZATION}/subjectaccessreviews", review)
    return bool(answer["status"]["allowed"])
