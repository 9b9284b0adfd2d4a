"""The webhook's certificates, judged by real handshakes."""

import asyncio
import contextlib
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from aliquot.control.certificates.secret import (
    LIFETIME,
    LONGEST_TURN,
    NEXT_CERTIFICATE,
    NEXT_KEY,
    TRUSTED,
    renewed,
)
from aliquot.model.errors import BadInputError
from aliquot.serving.tls import CERTIFICATE, KEY, CertificateFolder, Identity, KeyPair

HOST = "aliquot-webhook.aliquot-system.svc"
TURN = timedelta(days=30)
NOW = datetime.now(UTC)


def fresh(host=HOST, at=NOW):
    return renewed({}, host, TURN, at)


def identity_of(data):
    identity = Identity()
    identity.present(KeyPair(data[CERTIFICATE], data[KEY]))
    return identity


def is_trusted(identity, data):
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    trusting = ssl.create_default_context(cadata=data[TRUSTED].decode())
    client = trusting.wrap_bio(back, there, server_hostname=HOST)
    server = identity.context.wrap_bio(there, back, server_side=True)
    try:
        for side in (client, server) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError:
        return False
    return bool(client.getpeercert())


def test_across_a_rotation_either_side_may_be_one_step_behind():
    began = NOW - 2 * TURN
    first = fresh(at=began)
    assert renewed(first, HOST, TURN, began + TURN - timedelta(minutes=1)) == first
    second = renewed(first, HOST, TURN, began + TURN)
    third = renewed(second, HOST, TURN, NOW)
    assert len({each[KEY] for each in (first, second, third)}) == 3
    assert is_trusted(identity_of(first), second) and is_trusted(identity_of(second), first)
    assert is_trusted(identity_of(third), second) and not is_trusted(identity_of(first), third)


def test_no_certificate_expires_in_use_at_the_longest_turn_or_after_a_long_outage():
    assert 2 * LONGEST_TURN < LIFETIME
    for days in (100, 270, 280, 400):
        data = renewed(fresh(at=NOW - timedelta(days=days)), HOST, LONGEST_TURN, NOW)
        assert is_trusted(identity_of(data), data)


@pytest.mark.parametrize("name", [CERTIFICATE, KEY, NEXT_CERTIFICATE, NEXT_KEY, TRUSTED])
def test_a_damaged_secret_is_repaired_at_once(name):
    for damage in (b"", b"\xff nonsense", fresh()[name], fresh("other.svc")[name]):
        data = renewed({**fresh(), name: damage}, HOST, TURN, NOW)
        assert renewed(data, HOST, TURN, NOW) == data
        assert is_trusted(identity_of(data), data)
        assert is_trusted(identity_of(renewed(data, HOST, TURN, NOW + TURN)), data)


def test_a_folder_is_followed_and_half_a_renewal_changes_nothing(tmp_path):
    folder, old, new = CertificateFolder(tmp_path), fresh(), fresh()

    def write_and_read(data, *names):
        for name in names:
            (tmp_path / name).write_bytes(data[name])
        asyncio.run(folder.sync())

    with pytest.raises(BadInputError, match="no usable certificate"):
        write_and_read(old, KEY)
    write_and_read(old, CERTIFICATE)
    with pytest.raises(BadInputError, match="no usable certificate"):
        write_and_read(new, CERTIFICATE)
    assert is_trusted(folder.identity, old)
    write_and_read(new, KEY)
    assert is_trusted(folder.identity, new) and not is_trusted(folder.identity, old)
