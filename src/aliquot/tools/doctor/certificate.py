"""Whether the API server can trust the webhook, today and for some time to come."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from aliquot.model.installation import WEBHOOK_SECRET
from aliquot.tools.doctor.control import see_control
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.verdicts import Verdict

# Whoever renews it does so well before only this much of its life is left.
OVERDUE_SHARE = 0.1


def certificate(facts: Facts) -> Iterator[Verdict]:
    fix = (
        f"control renews the Secret {WEBHOOK_SECRET} and the caBundle, or cert-manager does if "
        f"you chose it; see why that has stopped{see_control(facts)}"
    )
    entries = (facts.webhooks or {}).get("webhooks", ())
    bundles = {entry["clientConfig"].get("caBundle", "") for entry in entries}
    for bundle in sorted(bundles):
        authorities = _certificates(base64.b64decode(bundle))
        for verdict in _judge(authorities, facts):
            yield verdict if verdict.status == "pass" else verdict._replace(fix=verdict.fix or fix)
    if "x509:" in str(facts.trial):
        reason = str(facts.trial).partition("x509: ")[2]
        yield Verdict("fail", f"The API server rejects it: {reason}", fix)
    elif not bundles:
        yield Verdict("not-tested", "No webhook is registered")


def _judge(authorities: list[x509.Certificate], facts: Facts) -> Iterator[Verdict]:
    if not authorities:
        yield Verdict("fail", "The webhook's caBundle holds no certificate")
        return
    if chain := _certificates(facts.certificate):
        yield _judge_dates("The webhook's certificate", chain[0], facts.now)
        authorities = [each for each in authorities if any(_issued(c, each) for c in chain)]
    else:
        why = facts.denied.get("certificate") or "it has no tls.crt"
        fix = "only its authority was checked; run this as someone who may read that Secret"
        yield Verdict("not-tested", f"Its Secret could not be read: {why}", fix)
    if authorities:
        newest = max(authorities, key=lambda each: each.not_valid_after_utc)
        yield _judge_dates("Its authority", newest, facts.now)
    else:
        yield Verdict("fail", "No authority in the webhook's caBundle has signed it")


def _judge_dates(what: str, found: x509.Certificate, now: datetime) -> Verdict:
    start, end = found.not_valid_before_utc, found.not_valid_after_utc
    if now < start:
        return Verdict("fail", f"{what} is not valid before {start:%F %R} UTC; is a clock wrong?")
    if now > end:
        return Verdict("fail", f"{what} expired at {end:%F %R} UTC")
    if end - now < (end - start) * OVERDUE_SHARE:
        return Verdict("warn", f"{what} expires at {end:%F %R} UTC, and has not been renewed")
    return Verdict("pass", f"{what} is valid until {end:%F %R} UTC")


def _certificates(pem: bytes) -> list[x509.Certificate]:
    with suppress(ValueError):
        return x509.load_pem_x509_certificates(pem)
    return []


def _issued(found: x509.Certificate, authority: x509.Certificate) -> bool:
    with suppress(ValueError, TypeError, InvalidSignature):
        found.verify_directly_issued_by(authority)
        return True
    return found == authority
