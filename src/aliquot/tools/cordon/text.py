"""The reports of `cordon`, `uncordon` and `drain` as text."""

from aliquot.tools.cordon.cordon import CardState, Cordon
from aliquot.tools.cordon.drain import Drain, DrainedPod
from aliquot.tools.render.slices import pod_name
from aliquot.tools.render.text import printable

_FATES = {
    "gone": "has gone",
    "ending": "is ending",
    "protected": "stays for now",
    "kept": "stays",
    "would-evict": "would be evicted",
}


def cordon_text(report: Cordon) -> list[str]:
    return [printable(_card(report, gpu)) for gpu in report["gpus"]]


def _card(report: Cordon, gpu: CardState) -> str:
    name = gpu["uuid"] if gpu["index"] is None else f"GPU {gpu['index']} ({gpu['uuid']})"
    verb = "was already" if not gpu["changed"] else "would be" if report["dryRun"] else "is"
    state = "cordoned" if gpu["cordoned"] else "uncordoned"
    return f"{report['node']}: {name}{', simulated,' * report['simulated']} {verb} {state}."


def fate_text(pod: DrainedPod) -> str:
    return f"{pod_name(pod)} {_FATES[pod['state']]}" + f": {pod['reason']}" * bool(pod["reason"])


def drain_text(report: Drain) -> list[str]:
    left = [printable(fate_text(pod)) for pod in report["pods"] if pod["state"] != "gone"]
    ending = "Drained." if report["drained"] else "Not drained. Run this again, or `uncordon`."
    if report["dryRun"]:
        ending = "A dry run: nothing was changed."
    return [*cordon_text(report), *left, ending]
