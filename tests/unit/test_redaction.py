import pytest

from aliquot.tools.doctor.redaction import redact


@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer PLANTED.abc-123",
        'headers {"authorization": "Basic PLANTEDdXNlcg=="}',
        "got eyJhbGciOiJSUzI1NiJ9.PLANTED.c2ln from the file",
        "proxy https://me:PLANTED@proxy.example:3128 refused",
        "HF_TOKEN=PLANTED AWS_SECRET_ACCESS_KEY=PLANTED",
        "password: 'two PLANTED words'",
        "run --api-key PLANTED",
        "GET /x?access_token=PLANTED&y=1",
        "-----BEGIN EC PRIVATE KEY-----\nPLANTED\n-----END EC PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nPLANTED, and the log ends here",
    ],
)
def test_a_credential_is_removed(text):
    assert "PLANTED" not in redact(text) and "[removed]" in redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "the Secret aliquot-webhook-tls could not be read",
        'Post "https://aliquot-webhook.aliquot-system.svc:443/admit?timeout=10s": refused',
        "GPU-87bb7b7c-d302-2d72-f82c-0e8cd08e8c23 has 24258 MiB",
    ],
)
def test_what_support_needs_stays(text):
    assert redact(text) == text
