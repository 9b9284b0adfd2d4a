"""The webhook's own certificates, as the data of a Secret.

Beside the one in use there is always the next, which the API server already trusts. A rotation
therefore needs no agreement between the replicas, and no moment at which all of them change.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from aliquot.serving.self_signed import self_signed
from aliquot.serving.tls import CERTIFICATE, KEY, KeyPair

TRUSTED = "ca.crt"  # the previous certificate, the one in use, and the next
NEXT_CERTIFICATE, NEXT_KEY = "next.crt", "next.key"

LIFETIME = timedelta(days=365)
LONGEST_TURN = timedelta(days=90)


def renewed(
    data: Mapping[str, bytes], host: str, turn: timedelta, now: datetime
) -> Mapping[str, bytes]:
    """What the Secret should hold now. Each certificate is in use for one `turn`."""
    current, upcoming = (
        KeyPair(data.get(certificate, b""), data.get(key, b""))
        for certificate, key in ((CERTIFICATE, KEY), (NEXT_CERTIFICATE, NEXT_KEY))
    )
    issue = partial(self_signed, host, now, LIFETIME)
    issued_at = _issued_at(upcoming, host)
    if not issued_at or not _issued_at(current, host) or now - issued_at > LIFETIME - LONGEST_TURN:
        return _stored(issue(), issue())
    if now - issued_at >= turn:
        return _stored(upcoming, issue(), previous=current.certificate)
    if not all(pair.certificate in data.get(TRUSTED, b"") for pair in (current, upcoming)):
        return _stored(current, upcoming)
    return data


def _stored(current: KeyPair, upcoming: KeyPair, previous: bytes = b"") -> dict[str, bytes]:
    return {
        CERTIFICATE: current.certificate,
        KEY: current.key,
        NEXT_CERTIFICATE: upcoming.certificate,
        NEXT_KEY: upcoming.key,
        TRUSTED: previous + current.certificate + upcoming.certificate,
    }


def _issued_at(pair: KeyPair, host: str) -> datetime | None:
    """None if the pair cannot serve `host`."""
    try:
        certificate = x509.load_pem_x509_certificate(pair.certificate)
        key = serialization.load_pem_private_key(pair.key, password=None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return None
    if x509.DNSName(host) not in names or key.public_key() != certificate.public_key():
        return None
    return certificate.not_valid_after_utc - LIFETIME
