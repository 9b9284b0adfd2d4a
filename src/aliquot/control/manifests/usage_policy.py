"""Who gets which usage token. RBAC lets every user ask, since it cannot look at the audience."""

import re

from aliquot.control.manifests.cel import any_of, text
from aliquot.control.manifests.validating import Object, policy
from aliquot.model.tokens import USAGE_ACCOUNT, USAGE_AUDIENCE, USAGE_RIGHT, USAGE_TOKEN_SECONDS

_AUDIENCE = "object.spec.audiences[0]"


def usage_policy(namespace: str) -> list[Object]:
    prefix = f"{USAGE_AUDIENCE}/"
    is_of_all = f"{_AUDIENCE} == {text(USAGE_AUDIENCE)}"
    is_of_one = f"{_AUDIENCE}.matches({text(f'^{re.escape(prefix)}[a-z0-9-]+$')})"
    is_well_formed = (
        f"object.spec.audiences.size() == 1 && {any_of(is_of_all, is_of_one)} "
        f"&& object.spec.expirationSeconds == {USAGE_TOKEN_SECONDS}"
    )
    may_see_one = _may_get(USAGE_RIGHT, f"{_AUDIENCE}.substring({len(prefix)})")
    reaches_agents = any_of(_may_get("pods/proxy", text(namespace)), _may_get("nodes/proxy"))
    rules = {
        is_well_formed: (
            f"a usage token lasts {USAGE_TOKEN_SECONDS} s, and has the one audience "
            f"{USAGE_AUDIENCE} or {prefix}NAMESPACE"
        ),
        f"!{is_of_one} || {may_see_one}": (
            f"seeing a namespace's use takes get on {USAGE_RIGHT} there, which the role view has"
        ),
        f"!({is_of_all}) || {reaches_agents}": (
            f"seeing every namespace's use takes get on {USAGE_RIGHT} in all of them, or on "
            f"pods/proxy in namespace {namespace}"
        ),
    }
    is_ours = f"request.namespace == {text(namespace)} && request.name == {text(USAGE_ACCOUNT)}"
    # An expression can afford only two authorizations, so this third way is no rule but a way past.
    is_ours += f" && !({is_well_formed} && {is_of_all} && {_may_get(USAGE_RIGHT)})"
    applies_to = "CREATE", "serviceaccounts/token"
    return policy(USAGE_ACCOUNT, applies_to, rules, only_if=is_ours, reason="Forbidden")


def _may_get(resource: str, namespace: str = "''") -> str:
    """`resource` is as kubectl writes it, and `namespace` is an expression."""
    name, _, group = resource.partition(".")
    name, _, subresource = name.partition("/")
    return (
        f"authorizer.group({text(group)}).resource({text(name)}).subresource({text(subresource)})"
        f".namespace({namespace}).check('get').allowed()"
    )
