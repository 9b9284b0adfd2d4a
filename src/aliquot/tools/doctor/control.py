"""Whether the API server reaches the webhook, and whether a replica places pods."""

from collections.abc import Iterator
from datetime import datetime

from aliquot.kube.client import ApiError
from aliquot.kube.lease import Term
from aliquot.kube.metadata import is_ready, name_of
from aliquot.model import names
from aliquot.model.podspec import field_at
from aliquot.tools.doctor.agents import why_not_ready
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.verdicts import Verdict, command

REINSTALL = "run `helm upgrade` with the values that you installed with"
_OUR_WEBHOOK = '.aliquot.dev"'  # as the API server quotes its name


def see_control(facts: Facts) -> str:
    selector = "app.kubernetes.io/component=control"
    return command("kubectl", "logs", "-n", facts.own_namespace, "-l", selector, "--all-containers")


def webhook(facts: Facts) -> Iterator[Verdict]:
    trial = facts.trial
    if not facts.webhooks and "webhooks" not in facts.denied:
        yield Verdict("fail", "The MutatingWebhookConfiguration aliquot is missing", REINSTALL)
    elif isinstance(trial, ApiError):
        yield _judge_refusal(trial, facts)
    elif field_at(trial, ("spec", "schedulerName")) == names.SCHEDULER:
        yield Verdict("pass", "In a dry run, the webhook gave a GPU pod its seat")
    else:
        fix = f"{REINSTALL}; if the namespace is exempt, name another with -n"
        yield Verdict("fail", "In a dry run, a GPU pod went past the webhook", fix)


def _judge_refusal(refusal: ApiError, facts: Facts) -> Verdict:
    message = str(refusal)
    if refusal.status == 403 and f"{_OUR_WEBHOOK} denied the request" in message:
        return Verdict("pass", f"In a dry run, the webhook answered for a GPU pod: {message}")
    if _OUR_WEBHOOK not in message:
        fix = "name a namespace in which you may create pods with -n"
        return Verdict("not-tested", f"A dry run was refused for another reason: {message}", fix)
    fix = "see that control is ready, and that no firewall or NetworkPolicy keeps the API server "
    fix += f"from its webhook port{see_control(facts)}"
    if "x509:" in message:
        fix = "the API server does not trust what control serves: see the check `certificate`"
    return Verdict("fail", f"No GPU pod can be created: {message}", fix)


def leader(facts: Facts) -> Iterator[Verdict]:
    replicas = facts.component("control")
    spec = (facts.lease or {}).get("spec", {})
    host = Term(spec.get("holderIdentity", "")).host
    fix = f"see why the replicas do not run{see_control(facts)}"
    leading = next((pod for pod in replicas if name_of(pod) == host), None)
    renewed_at = spec.get("renewTime")
    age = int((facts.now - datetime.fromisoformat(renewed_at)).total_seconds()) if renewed_at else 0
    if not (host and renewed_at):
        yield Verdict("fail", "No scheduler holds the Lease, so no GPU pod is placed", fix)
    elif age > spec.get("leaseDurationSeconds", 0):
        seen = f"{host} last renewed the Lease {age} s ago, so no GPU pod is placed"
        yield Verdict("fail", seen, fix)
    elif leading and not is_ready(leading):
        yield Verdict("fail", f"{host} holds the Lease, but {why_not_ready(leading)}", fix)
    else:
        yield Verdict("pass", f"{host} holds the Lease, and renews it")
    for pod in replicas:
        if pod is not leading and not is_ready(pod):
            yield Verdict("warn", f"A standby is missing: {why_not_ready(pod)}", fix)
