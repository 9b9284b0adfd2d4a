"""Whether a container reaches only the cards that it was given."""

from aliquot.model.findings import Check, Part, check, untested
from aliquot.model.variables import VISIBLE_DEVICES
from aliquot.probes.audit.facts import Sight, Stranger

_RUNTIME = f"Whether the runtime honours {VISIBLE_DEVICES} from a pod"
_DISTRUST = (
    "In the NVIDIA runtime's config.toml, set "
    "accept-nvidia-visible-devices-envvar-when-unprivileged = false, and have the device plugin "
    "pass cards by CDI or as volume mounts."
)
_CONFINE = "Run the container unprivileged, and without the host's /dev."


def visibility(sight: Sight, stranger: Stranger | None) -> Check:
    reach = _reach(sight, asked_for=None if stranger is None else 1)
    return check("visibility", reach, _runtime(sight, stranger))


def _reach(sight: Sight, asked_for: int | None) -> Part:
    count = len(sight.reachable)
    seen = f"This process reaches {_cards(count)}"
    names = [name.strip() for name in (sight.variable or "").split(",") if name.strip()]
    if sight.granted:
        giver, extra = "aliquot gave it", _not_named(sight, list(sight.granted))
    elif asked_for:
        giver, extra = "it asked for", max(0, count - asked_for)
    elif names == ["all"]:
        text = f"{seen}, and {VISIBLE_DEVICES}=all lets it have every card, given or not."
        return Part(text, "fail" if count > 1 else "warn", _DISTRUST)
    elif names and names != ["void"] and not names[0].startswith("/"):
        giver = f"{VISIBLE_DEVICES} names"
        extra = _not_named(sight, [name for name in names if name != "none"])
    else:
        fix = "Run the audit in a tenant's container, or with --node."
        return Part(f"{seen}, and nothing here says which it was given.", "not-tested", fix)
    if extra:
        return Part(f"{seen}: {extra} besides what {giver}.", "fail", f"{_CONFINE} {_DISTRUST}")
    return Part(f"{seen}, and none besides what {giver}.", "pass")


def _not_named(sight: Sight, names: list[str]) -> int:
    """A container numbers its cards anew, so an index can stand for any of them."""
    uuids = {name[4:] for name in names if name.startswith(("GPU-", "MIG-"))}
    unnamed = sum(uuids.isdisjoint(uuid[4:] for uuid in card) for card in sight.reachable)
    return max(0, unnamed - (len(set(names)) - len(uuids)))


def _runtime(sight: Sight, stranger: Stranger | None) -> Part:
    if stranger is None and sight.trusting_config:
        text = f"By {sight.trusting_config}, the runtime takes {VISIBLE_DEVICES} from any pod."
        return Part(f"{text} --node tries that.", "warn", _DISTRUST)
    if stranger is None:
        return Part(untested(_RUNTIME, "that takes a pod; use --node").text)
    if stranger.problem:
        fix = (
            "An image can set the variable too, where no admission rule sees it. To try the "
            "runtime, give -n a namespace that admits such a pod."
        )
        return untested(_RUNTIME, f"a pod that sets it did not run: {stranger.problem}", fix)
    text = f"A pod that asked for no GPU and set {VISIBLE_DEVICES}=all reached"
    if stranger.cards:
        return Part(f"{text} {_cards(stranger.cards)}.", "fail", _DISTRUST)
    return Part(f"{text} no card. Another --runtime-class may differ.", "pass")


def _cards(count: int) -> str:
    return f"{count} card{'s' * (count != 1)}"
