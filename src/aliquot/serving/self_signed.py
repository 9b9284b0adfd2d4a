"""Issues a certificate that is trusted as itself, so no authority's key could sign another."""

from datetime import datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from aliquot.serving.tls import KeyPair

_CLOCK_SKEW = timedelta(hours=1)


def self_signed(host: str, now: datetime, lifetime: timedelta) -> KeyPair:
    key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
    # OpenSSL finds a trusted certificate by its name, so no two have the same.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"aliquot {serial:x}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
