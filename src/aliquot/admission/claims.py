"""From the ResourceClaimTemplates that a pod names to what its containers ask for."""

from collections.abc import Iterator
from typing import Any, Literal, NoReturn

from msgspec import field

from aliquot.admission.forms.form import parse_gpu_count, parse_percent, refusing_at
from aliquot.model.claims import COMPUTE, DEVICE_CLASS, DRIVER, MEMORY, Claims
from aliquot.model.errors import FieldError, FieldPath, RefusedError
from aliquot.model.keys import MEMORY as MEMORY_KEY
from aliquot.model.podspec import Pod, ResourceClaim, View, field_at
from aliquot.model.quantity import parse_slice_mib
from aliquot.model.request import Ask
from aliquot.model.selectors import check_selector
from aliquot.model.validation import convert, suggestion

MOST_SELECTORS, LONGEST_SELECTOR = 8, 1024


class _Cel(View, kw_only=True, forbid_unknown_fields=True):
    expression: str


class _Selector(View, kw_only=True, forbid_unknown_fields=True):
    cel: _Cel


class _Capacity(View, kw_only=True, forbid_unknown_fields=True):
    requests: dict[str, Any] = {}


class _Exactly(View, kw_only=True, forbid_unknown_fields=True):
    """A misspelt `capacity` would take a whole card."""

    device_class_name: str
    allocation_mode: Literal["ExactCount"] = "ExactCount"
    count: int = 1
    capacity: _Capacity = field(default_factory=_Capacity)
    selectors: list[_Selector] = []
    admin_access: bool = False
    tolerations: list[Any] = []


def is_ours(claim: ResourceClaim, known: Claims) -> bool:
    return any(_our_requests(_spec_of(claim, known)))


def read_claims(pod: Pod, known: Claims) -> dict[str, Ask]:
    """By container. Other drivers' claims and requests are passed over."""
    asks: dict[str, Ask] = {}
    for index, claim in enumerate(pod.spec.resource_claims):
        if is_ours(claim, known):
            where = "spec", "resourceClaims", index
            for request, ask in _asks_of(claim, known, where).items():
                container = _user_of(claim.name, request, pod, where)
                if asks.setdefault(container, ask) is not ask:
                    problem = f"container {container} has two requests of {DEVICE_CLASS}"
                    raise RefusedError(where, f"{problem}; keep one, and give it a count")
    return asks


def refuse_absent_templates(manifest: dict[str, Any], pod: Pod, known: Claims) -> None:
    """Its controller tries again. Admitted now, it could never be given a GPU of ours."""
    owners = field_at(manifest, ("metadata", "ownerReferences"))
    if isinstance(owners, list) and any(field_at(each, ("controller",)) for each in owners):
        for index, claim in enumerate(pod.spec.resource_claims):
            if (name := claim.resource_claim_template_name) in known.absent:
                problem = f"there is no ResourceClaimTemplate {name} yet; create it"
                raise RefusedError(("spec", "resourceClaims", index), problem)


def _spec_of(claim: ResourceClaim, known: Claims) -> Any:
    template = known.templates.get(claim.resource_claim_template_name)
    return template or known.shared.get(claim.resource_claim_name)


def _our_requests(spec: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    requests = field_at(spec, ("devices", "requests"))
    for index, request in enumerate(requests if isinstance(requests, list) else ()):
        options = field_at(request, ("firstAvailable",))
        # Before `resource.k8s.io/v1`, a request had no `exactly`.
        parts = (
            request,
            field_at(request, ("exactly",)),
            *(options if type(options) is list else ()),
        )
        if any(field_at(part, ("deviceClassName",)) == DEVICE_CLASS for part in parts):
            yield index, request


def _asks_of(claim: ResourceClaim, known: Claims, where: FieldPath) -> dict[str, Ask]:
    """By the request's name."""
    if known.why_off:
        problem = f"ask for {MEMORY_KEY} in its place. aliquot serves no claims here, since"
        raise RefusedError(where, f"{problem} {known.why_off}")
    if claim.resource_claim_name:
        raise RefusedError(
            (*where, "resourceClaimName"),
            "a slice belongs to one pod, and a ResourceClaim can be shared; name a "
            "ResourceClaimTemplate under resourceClaimTemplateName",
        )
    spec, asks = _spec_of(claim, known), {}
    try:
        for index, request in _our_requests(spec):
            asks[str(request.get("name"))] = _ask_of(request, ("devices", "requests", index))
        _refuse_settings(spec["devices"], set(asks))
    except FieldError as error:
        name = claim.resource_claim_template_name
        problem = f"in ResourceClaimTemplate {name}, {error.under(('spec', 'spec'))}"
        raise RefusedError(where, problem) from error
    return asks


def _ask_of(request: dict[str, Any], path: FieldPath) -> Ask:
    if "exactly" not in request:
        _refuse(path, "aliquot serves only a request with `exactly`; put one there")
    path = *path, "exactly"
    try:
        exactly = convert(request["exactly"], _Exactly)
    except FieldError as error:
        raise error.under(path) from error
    if exactly.admin_access:
        _refuse((*path, "adminAccess"), "aliquot gives nobody another tenant's GPU; remove it")
    with refusing_at((*path, "count")):
        count = parse_gpu_count(exactly.count)
    if not count:
        _refuse((*path, "count"), "0 asks for nothing; write 1, or remove the request")
    memory_mib, percent = _sizes(exactly.capacity.requests, (*path, "capacity", "requests"))
    selectors = _selectors(exactly.selectors, (*path, "selectors"))
    return Ask(gpus=count, memory_mib=memory_mib, compute_percent=percent, selectors=selectors)


def _sizes(amounts: dict[str, Any], path: FieldPath) -> tuple[int | None, int | None]:
    for key in amounts.keys() - {MEMORY, COMPUTE}:
        _refuse((*path, key), f"aliquot has no such capacity; {suggestion(key, (MEMORY, COMPUTE))}")
    with refusing_at((*path, MEMORY)):
        memory_mib = parse_slice_mib(amounts[MEMORY]) if MEMORY in amounts else None
    with refusing_at((*path, COMPUTE)):
        percent = parse_percent(amounts[COMPUTE]) if COMPUTE in amounts else None
    if percent == 0:
        _refuse((*path, COMPUTE), "0% would never run; write 1 to 100, or remove it")
    if percent and not memory_mib:
        _refuse((*path, COMPUTE), f"a compute share needs memory; add {MEMORY}")
    return memory_mib, percent


def _selectors(selectors: list[_Selector], path: FieldPath) -> tuple[str, ...]:
    expressions = tuple(each.cel.expression for each in selectors)
    if len(expressions) > MOST_SELECTORS or any(len(e) > LONGEST_SELECTOR for e in expressions):
        _refuse(path, f"write at most {MOST_SELECTORS}, of {LONGEST_SELECTOR} characters each")
    for index, expression in enumerate(expressions):
        with refusing_at((*path, index, "cel", "expression")):
            check_selector(expression)
    return expressions


def _refuse_settings(devices: dict[str, Any], ours: set[str]) -> None:
    """They would hold for the tickets, and say nothing of the cards."""
    for part in ("constraints", "config"):
        entries = devices.get(part)
        for index, entry in enumerate(entries if isinstance(entries, list) else ()):
            named = field_at(entry, ("requests",))
            covers_ours = not isinstance(named, list) or not named or ours & set(map(str, named))
            is_for_us = part == "constraints" or field_at(entry, ("opaque", "driver")) == DRIVER
            if covers_ours and is_for_us:
                fix = "remove it, or have it name only other drivers' requests"
                _refuse(("devices", part, index), f"aliquot's requests take no {part}; {fix}")


def _user_of(claim: str, request: str, pod: Pod, where: FieldPath) -> str:
    users = [
        container.name
        for container, _, _ in pod.members()
        if any(
            use.name == claim and use.request in ("", request) for use in container.resources.claims
        )
    ]
    if not users:
        _refuse(
            where, f"no container uses it; add `claims: [{{name: {claim}}}]` to one's resources"
        )
    if len(users) > 1:
        problem = f"containers {users[0]} and {users[1]} both use it, and a slice holds one"
        _refuse(where, f"{problem}; give each a claim of its own, from the same template")
    return users[0]


def _refuse(path: FieldPath, problem: str) -> NoReturn:
    raise RefusedError(path, problem)
