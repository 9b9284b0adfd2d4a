"""The tokens that open a server's port. The API server signs them, and only it checks them.

A usage token belongs to an account that has no rights. Its audience says whose use it shows, and
keeps the API server from taking it as a login. An admission policy decides who gets which.
"""

import base64
from typing import NamedTuple

import msgspec

from aliquot.model.names import PREFIX

USAGE_ACCOUNT = "aliquot-usage-reader"
USAGE_RIGHT = "usage.aliquot.dev"  # no such resource is served; only RBAC knows it
USAGE_AUDIENCE = PREFIX + "usage"  # for every namespace; followed by /NAME, for one
USAGE_TOKEN_SECONDS = 600  # the least that the API server gives
# The API server's proxy removes the Authorization header.
USAGE_TOKEN_HEADER = "Aliquot-Usage-Token"

METRICS_AUDIENCE = PREFIX + "metrics"


class Claims(msgspec.Struct, frozen=True):
    aud: tuple[str, ...] = ()
    iat: int = 0
    exp: int = 0


class UsageScope(NamedTuple):
    namespace: str | None  # None is every namespace

    @property
    def audience(self) -> str:
        return USAGE_AUDIENCE if self.namespace is None else f"{USAGE_AUDIENCE}/{self.namespace}"


def unverified_claims(token: str) -> Claims:
    """They say what to ask in a review, and count for nothing until it has succeeded."""
    try:
        _, payload, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(payload + "=="), type=Claims)
    except (ValueError, RecursionError):
        return Claims()


def usage_scope(claims: Claims) -> UsageScope | None:
    """None for any token that the policy would not have let anyone have."""
    if len(claims.aud) != 1 or not 0 < claims.exp - claims.iat <= USAGE_TOKEN_SECONDS:
        return None
    (audience,) = claims.aud
    scope = UsageScope(audience[len(USAGE_AUDIENCE) + 1 :] or None)
    return scope if scope.audience == audience else None
