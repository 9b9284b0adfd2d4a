import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aliquot.model import grant, usage
from aliquot.model.assignment import Assignment, Slice
from aliquot.model.codec import decode, encode
from aliquot.model.errors import BadInputError, FormatError
from aliquot.model.inventory import Gpu, Inventory
from aliquot.model.quantity import LARGEST_QUANTITY, parse_quantity, parse_slice_mib
from aliquot.model.request import Ask, ContainerRequest, Request
from aliquot.model.trust import Unscrubbed

UUID = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("100m", Fraction(1, 10)),
        (0.1, Fraction(1, 10)),
        (".5", Fraction(1, 2)),
        ("0.0001", Fraction(1, 1000)),
        ("1E3", 1000),
        ("1E", 10**18),
        ("3k", 3000),
        ("+1.5Gi", 3 << 29),
        (1e21, 10**21),
        # The API server stores each of these as it is written.
        ("1e1002", LARGEST_QUANTITY),
        pytest.param("1" * 5001, LARGEST_QUANTITY, id="5001 digits"),
        pytest.param("0" * 5000 + "7", 7, id="5000 zeros"),
        ("1e2147483646", LARGEST_QUANTITY),
        ("1e4294967296", 1),
        ("1e+0003", 1000),
        ("1.e3", 1000),
        ("+001Ki", 1024),
        # And it rounds these up.
        ("1e-2000000000", Fraction(1, 1000)),
        pytest.param("1." + "0" * 5000 + "1", Fraction(1001, 1000), id="5001 decimals"),
    ],
)
def test_quantities(text, amount):
    assert parse_quantity(text) == amount


@pytest.mark.parametrize("text", ["", "1K", "1 Gi", "-1", "Gi", "1e", "nan", "٣", True, [1]])
def test_what_is_no_quantity(text):
    with pytest.raises(BadInputError):
        parse_quantity(text)


@pytest.mark.parametrize(("text", "mib"), [("4Gi", 4096), ("1G", 954), (2**27 + 1, 129)])
def test_slices_round_up_to_a_mib(text, mib):
    assert parse_slice_mib(text) == mib


@pytest.mark.parametrize(("text", "fix"), [("4GiB", "4Gi"), ("1,5 gb", "1.5Gi"), (8, "8Gi")])
def test_a_near_miss_is_told_what_to_write(text, fix):
    with pytest.raises(BadInputError, match=f"write {re.escape(fix)}$"):
        parse_slice_mib(text)


@given(st.text() | st.from_regex(r"[+-]?\d*\.?\d*([eE][+-]?\d+|[KMGmk]i?)?", fullmatch=True))
def test_any_text_is_a_size_or_a_message(text):
    try:
        assert parse_slice_mib(text) >= 128
    except BadInputError as error:
        assert ";" in str(error)


# Every later release must read these, exactly as they stand.
STORED = {
    '{"version":1,"containers":[{"name":"a","form":"nvidia","ask":{"memoryThousandths":100}},'
    '{"name":"b","role":"init","form":"aliyun-gib","ask":{"gpus":2,"memoryMiB":3072,'
    '"computePercent":30},"enforced":false}]}': Request(
        containers=(
            ContainerRequest(name="a", form="nvidia", ask=Ask(memory_thousandths=100)),
            ContainerRequest(
                name="b",
                role="init",
                form="aliyun-gib",
                ask=Ask(gpus=2, memory_mib=3072, compute_percent=30),
                enforced=False,
            ),
        )
    ),
    '{"version":1,"slices":[{"container":"a","role":"sidecar","uuid":"U","memoryMiB":9,'
    '"computePercent":5,"whole":true,"enforced":false}]}': Assignment(
        slices=(
            Slice(
                container="a",
                role="sidecar",
                uuid="U",
                memory_mib=9,
                compute_percent=5,
                whole=True,
                enforced=False,
            ),
        )
    ),
    '{"version":1,"gpus":[{"uuid":"U","index":0,"model":"M","memoryMiB":9,"reservedMiB":1,'
    '"withheld":"w"}],"driverVersion":"5","simulated":true,"withheld":"x"}': Inventory(
        gpus=(Gpu(uuid="U", index=0, model="M", memory_mib=9, reserved_mib=1, withheld="w"),),
        driver_version="5",
        simulated=True,
        withheld="x",
    ),
}


def test_trust_domains_in_annotations_of_version_1():
    request, assignment, inventory = STORED
    for text, kind in ((request, Request), (assignment, Assignment)):
        assert decode(text[:-1] + ',"trustDomain":"a"}', kind).trust_domain == "a"
    closed = inventory.replace('"w"', '"w","unscrubbed":{"domain":"a","problem":"p"}')
    assert decode(closed, Inventory).gpus[0].unscrubbed == Unscrubbed(domain="a", problem="p")


@pytest.mark.parametrize(
    ("text", "value"), STORED.items(), ids=["request", "assignment", "inventory"]
)
def test_annotations_of_version_1(text, value):
    assert encode(value) == text
    assert decode(text.replace("{", '{"addedLater":1,'), type(value)) == value
    with pytest.raises(FormatError, match="upgrade aliquot"):
        decode(text.replace('"version":1', '"version":2'), type(value))
    with pytest.raises(FormatError, match="damaged"):
        decode(text[:-5], type(value))


def test_files_of_version_1():
    header = b"ALQGRANT\1\0\0\0\1\0\0\0".ljust(64, b"\0")
    stored = header + (bytes(range(16)) + b"\0\x09\0\0\x1e\0\0\0\x50\1\0\0\x40").ljust(64, b"\0")
    value = (grant.GrantedGpu(UUID, 2304, 30, 336, 64),)
    assert (grant.encode_grant(value), grant.decode_grant(stored)) == (stored, value)


def test_a_tenant_cannot_make_us_read_past_its_usage_file():
    lying = usage.empty_header(usage.MAGIC)[:12].ljust(64, b"\xff")
    assert usage.slots_in_use(lying, usage.SIZE) == usage.SLOTS
    with pytest.raises(FormatError):
        usage.slots_in_use(lying, usage.SIZE - 1)


@given(st.binary(max_size=200), st.integers(0, 20))
def test_any_bytes_are_a_grant_or_a_message(tail, count):
    try:
        decoded = grant.decode_grant(grant.HEADER.pack(grant.MAGIC, 1, count) + tail)
    except FormatError:
        assert len(tail) < 64 * count
    else:
        assert len(decoded) == count
