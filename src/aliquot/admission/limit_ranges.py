"""Holds GPU requests, in any form, to their namespace's LimitRanges.

Kubernetes cannot. It looks for a bounded key on the pod after we have removed it, and it makes a
maximum the default of every container, with a GPU or not. So a LimitRange is stored with its GPU
bounds under a type of ours. Only a default stays with Kubernetes.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Set
from fractions import Fraction
from typing import Any

from msgspec import structs

from aliquot.admission.fleet import Fleet, candidate_slices
from aliquot.admission.forms import gpu_keys_of, is_known_key, path_of, served_forms, with_gpu_keys
from aliquot.admission.forms.form import Limits
from aliquot.admission.policy import Namespace
from aliquot.admission.reading import is_readable
from aliquot.admission.totals import each_slice
from aliquot.model import keys
from aliquot.model.config import Config
from aliquot.model.errors import RefusedError
from aliquot.model.limit_range import Rule, gpu_rules
from aliquot.model.names import PREFIX, RETRY_ANNOTATION
from aliquot.model.podspec import Member, Pod, field_at
from aliquot.model.quantity import LARGEST_QUANTITY, MIB
from aliquot.model.request import WHOLE_CARD, Ask, ContainerRequest, Request, peak
from aliquot.model.validation import convert

Object = dict[str, Any]

_DEFAULTED = "kubernetes.io/limit-ranger"  # The API server's account of what it has added.
_UNKNOWN = Fraction(LARGEST_QUANTITY)
# Each vendor's key, as so many of one of ours.
_SAME_AS = {
    **dict.fromkeys((keys.HAMI_MEMORY, keys.VOLCANO_MEMORY), (keys.MEMORY, MIB)),
    **dict.fromkeys(
        (keys.HAMI_MEMORY_PERCENT, keys.VOLCANO_MEMORY_PERCENT), (keys.THOUSANDTHS, 10)
    ),
    **dict.fromkeys(
        (keys.HAMI_COMPUTE, keys.VOLCANO_COMPUTE, keys.ALIYUN_COMPUTE), (keys.COMPUTE, 1)
    ),
    **dict.fromkeys((keys.NVIDIA_GPU, keys.VOLCANO_GPUS, keys.TOTAL_SLICES), (keys.GPUS, 1)),
    keys.HUAWEI_MEMORY: (keys.TOTAL_MEMORY, keys.HUAWEI_UNIT_MIB * MIB),
    keys.HUAWEI_COMPUTE: (keys.TOTAL_COMPUTE, 1),
}
_PER_SLICE = {total: key for key, total in keys.TOTAL_OF.items()}


def take_bounds(raw: Object, namespace: Namespace, config: Config) -> None:
    """Edits a LimitRange that is being stored."""
    for rule in list(gpu_rules(raw)):
        if rule.is_ours or rule.section == "default" or not _is_served(rule, namespace, config):
            continue
        items = raw["spec"]["limits"]
        if all(item["type"] != PREFIX + rule.type for item in items):
            items.append({"type": PREFIX + rule.type})
        theirs, ours = (
            next(item for item in items if item["type"] == prefix + rule.type)
            for prefix in ("", PREFIX)
        )
        amount = theirs.get(rule.section, {}).pop(rule.key, rule.text)
        ours.setdefault(rule.section, {})[rule.key] = amount
        # The API server has already filled in the defaults from the bounds.
        default = theirs.get("default", {}).get(rule.key)
        is_implied = default in (None, "0") or (rule.section, default) == ("max", amount)
        for section in ("maxLimitRequestRatio", *("default", "defaultRequest") * is_implied):
            theirs.get(section, {}).pop(rule.key, None)


def without_idle_defaults(raw: Object, pod: Pod, namespace: Namespace, config: Config) -> Pod:
    """The pod as its author meant it. In `raw`, a default that does not apply becomes 0.

    That is one which the container's own request rules out, or which was never more than the
    maximum of a LimitRange that we did not see being stored.
    """
    if not (zeros := zeros_for(namespace, config)):
        return pod
    stock = [rule for rule in namespace.ranges if not rule.is_ours]
    defaults = {rule.key: rule.text for rule in stock if rule.section == "default"}
    implied = {r.key for r in stock if r.section == "max" and defaults.get(r.key) == r.text}
    added = _added_limits(pod)

    def without(pod: Pod, idle: Callable[[Member], Set[str]]) -> Pod:
        for member in pod.members():
            for key in filter(member.container.asks_for, idle(member)):
                for section in ("limits", "requests"):
                    field_at(raw, (*member.path, "resources")).setdefault(section, {})[key] = "0"
        return without_zeros(convert(raw, Pod), zeros.keys(), config)

    def ruled_out(member: Member) -> set[str]:
        own = gpu_keys_of(member.container, config)
        defaulted = {key for key in own if str(own[key]) == defaults.get(key)}
        return defaulted if defaulted and not is_readable(Limits(pod, member), config) else set()

    pod = without(pod, lambda member: implied & added.get(member.container.name, set()))
    return without(pod, ruled_out)


def with_defaults_it_got(pod: Pod, stored: Pod, request: Request, config: Config) -> Pod:
    """For a manifest that is applied again. Kubernetes gives a pod its defaults only once."""
    added, complete = _added_limits(stored), {}
    for wanted in (w for w in request.containers if w.name in added and w.name in pod.by_name):
        own = gpu_keys_of(pod.member(wanted.name).container, config)
        got = {key: _amount_under(key, wanted.ask, config) for key in added[wanted.name]}
        complete[wanted.name] = {key: str(n) for key, n in got.items() if n} | own
    if not complete:
        return pod
    trial = with_gpu_keys(pod, complete, config)
    # The container's own request may have ruled its defaults out.
    usable = (name for name in complete if is_readable(Limits(trial, trial.member(name)), config))
    return with_gpu_keys(pod, {name: complete[name] for name in usable}, config)


def _amount_under(key: str, ask: Ask, config: Config) -> int:
    ours, unit = _same_as(key, config)
    each = {
        keys.MEMORY: (ask.memory_mib or 0) * MIB,
        keys.THOUSANDTHS: int(WHOLE_CARD * (ask.share or 0)),
        keys.COMPUTE: ask.compute_percent or 0,
    }
    totals = {keys.TOTAL_OF[own]: ask.gpus * each[own] for own in each}
    return {**each, **totals, keys.GPUS: ask.gpus}.get(ours, 0) // unit


def without_zeros(pod: Pod, among: Set[str], config: Config) -> Pod:
    rest = {}
    for container, _, _ in pod.members():
        own = gpu_keys_of(container, config)
        if zeros := {key for key in own.keys() & among if str(own[key]) == "0"}:
            rest[container.name] = {key: own[key] for key in own if key not in zeros}
    return with_gpu_keys(pod, rest, config)


def zeros_for(namespace: Namespace, config: Config) -> dict[str, str]:
    """The API server looks at a rewritten pod again. A 0 meets its maximum, and gets no default."""
    stock = (rule.key for rule in namespace.ranges if not rule.is_ours)
    return {key: "0" for key in stock if is_known_key(key, config)}


def warnings_for(namespace: Namespace, config: Config) -> Iterator[str]:
    stock = (rule for rule in namespace.ranges if not rule.is_ours and rule.section == "min")
    if any(rule.amount and _is_served(rule, namespace, config) for rule in stock):
        yield (
            "a LimitRange with a min for a GPU key was stored without aliquot, so Kubernetes "
            "refuses every GPU pod; an administrator can run: kubectl annotate limitrange --all "
            f"-n {namespace.name} {RETRY_ANNOTATION}=1"
        )


def refuse_outside(
    pod: Pod, request: Request, namespace: Namespace, config: Config, fleet: Fleet
) -> None:
    for wanted, problem in _breaches(request, namespace, config, fleet):
        raise RefusedError(path_of(wanted, pod, config), problem)


def why_outside(
    request: Request, asks: Mapping[str, Ask], namespace: Namespace, config: Config, fleet: Fleet
) -> str | None:
    """For containers that would change their sizes to these."""
    changed = (structs.replace(c, ask=asks.get(c.name, c.ask)) for c in request.containers)
    request = structs.replace(request, containers=tuple(changed))
    return next((problem for _, problem in _breaches(request, namespace, config, fleet)), None)


def _breaches(
    request: Request, namespace: Namespace, config: Config, fleet: Fleet
) -> Iterator[tuple[ContainerRequest, str]]:
    for rule in namespace.ranges:
        if rule.section == "default" or not _is_served(rule, namespace, config):
            continue
        key, unit = _in_our_terms(rule, config)
        taken = [
            (wanted, amount / unit)
            for wanted in request.containers
            if (amount := _most(key, rule.is_for_pod, wanted, request, fleet))
        ]
        if rule.is_for_pod and taken:
            taken = [(taken[-1][0], peak((wanted.role, amount) for wanted, amount in taken))]
        for wanted, amount in taken:
            if amount > rule.amount if rule.section == "max" else amount < rule.amount:
                yield wanted, _problem(rule, key, wanted, amount * unit)


def _same_as(key: str, config: Config) -> tuple[str, int]:
    if key == keys.ALIYUN_MEMORY:
        return keys.TOTAL_MEMORY, keys.ALIYUN_UNIT_MIB[config.aliyun_memory_unit] * MIB
    return _SAME_AS.get(key, (key, 1))


def _in_our_terms(rule: Rule, config: Config) -> tuple[str, int]:
    key, unit = _same_as(rule.key, config)
    return key, 1 if key == keys.MEMORY and rule.amount >= 128 * MIB else unit


def _most(
    key: str, in_all: bool, wanted: ContainerRequest, request: Request, fleet: Fleet
) -> Fraction | None:
    """None if the key says nothing about this container."""
    ask, own = wanted.ask, _PER_SLICE.get(key, key)
    if own not in keys.TOTAL_OF:
        return Fraction(ask.gpus) if key in (keys.GPUS, ask.offer) else None
    each = each_slice(wanted, request.choice, fleet)
    are_replicas = bool(ask.offer) and keys.MEMORY in each
    times = ask.gpus if in_all or are_replicas or own != key else 1
    if own in each or own == keys.COMPUTE:
        return Fraction(times * each.get(own, 100))
    sizes = (
        Fraction(piece.memory_mib * MIB)
        if own == keys.MEMORY
        else Fraction(WHOLE_CARD * piece.memory_mib, piece.card_mib)
        for piece in candidate_slices(wanted, request.choice, fleet())
    )
    return times * max(sizes, default=_UNKNOWN)


def _problem(rule: Rule, key: str, wanted: ContainerRequest, amount: Fraction) -> str:
    bound, fix = ("at most", "less") if rule.section == "max" else ("at least", "more")
    whom = "pod" if rule.is_for_pod else "container"
    own = _PER_SLICE.get(key, key)
    if amount >= _UNKNOWN:
        found, fix = f"no card is there to measure {wanted.ask} by", own
    elif own == keys.COMPUTE and not wanted.ask.compute_percent:
        found, fix = "without a compute share it may take all the time", f"a slice with {own}"
    elif own == keys.MEMORY:
        found = f"this one can take {amount // MIB} MiB"
    else:
        found = f"this one can take {float(amount):g} of {key}"
    return (
        f"a LimitRange allows a {whom} {bound} {rule.text} of {rule.key}, and {found}; "
        f"ask for {fix}"
    )


def _is_served(rule: Rule, namespace: Namespace, config: Config) -> bool:
    """Any other key is another plugin's, and stays for Kubernetes to hold."""
    is_vendors = any(form.owns(rule.key) for form in served_forms(config))
    return rule.key.startswith(PREFIX) or (is_vendors and namespace.is_managed(config))


def _added_limits(pod: Pod) -> dict[str, set[str]]:
    """It reads `LimitRanger plugin set: cpu, memory limit for init container a; ...`."""
    parts = re.split("[:;] ", pod.metadata.annotations.get(_DEFAULTED, ""))
    pairs = (part.partition(" limit for ") for part in parts)
    return {whom.rpartition(" ")[2]: set(added.split(", ")) for added, _, whom in pairs}
