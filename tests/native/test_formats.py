"""The files that the limiter shares with the agent. Later releases must keep these numbers."""

import ctypes
import struct
import subprocess
from pathlib import Path

import pytest

from aliquot.local import sim_faults
from aliquot.local.sim_faults import State
from aliquot.model import grant, live, turns, usage
from native import build

ACCOUNT_FIELDS = [
    "charge",
    "frees",
    "stamp",
    *(
        f"tallies[TALLY_{name}]"
        for name in ("CONTEXT", "UNATTRIBUTED", "INEXACT", "EXPORTED", "IMPORTED")
    ),
]
PYTHON_FIELDS = [
    "held_mib",
    "frees_under_way",
    "stamp",
    "context_mib",
    "unattributed_mib",
    "inexact_mib",
    "exported_mib",
    "imported_mib",
]

# In C, the number, and in Python. `test_model.py` has a Grant's very bytes.
LAYOUT = [
    ("GRANT_VERSION", 1, grant.VERSION),
    ("USAGE_VERSION", 1, usage.VERSION),
    ("offsetof(struct grant_file, gpus)", 64, grant.HEADER.size),
    ("sizeof(struct grant_gpu)", 64, grant.ENTRY.size),
    *(
        (
            f"offsetof(struct grant_gpu, {field})",
            offset,
            12 + 4 * grant.GrantedGpu._fields.index(field),
        )
        for field, offset in {
            "memory_mib": 16,
            "compute_percent": 20,
            "context_mib": 24,
            "headroom_mib": 28,
            "flags": 32,
        }.items()
    ),
    ("sizeof(struct usage_file)", 1114176, usage.SIZE),
    ("offsetof(struct usage_file, slots[3])", 3328, usage.slot_offset(3)),
    ("offsetof(struct usage_slot, accounts)", 64, usage.SLOT_HEAD.size),
    ("sizeof(struct usage_account)", 64, usage.ACCOUNT.size),
    *(
        (f"offsetof(struct usage_account, {field})", offset, 4 * usage.Account._fields.index(name))
        for field, offset, name in zip(
            ACCOUNT_FIELDS, (0, 8, 16, 20, 24, 28, 32, 36), PYTHON_FIELDS, strict=True
        )
    ),
    ("offsetof(struct usage_account, refusals)", 40, usage.REFUSALS_OFFSET),
    ("offsetof(struct machine_state, unsupported_call)", 56, State.unsupported_call.offset),
    ("offsetof(struct machine_state, mig_profiles[MAX_GPUS])", 7732, ctypes.sizeof(State)),
    ("GRANT_BURST", 1, grant.MAY_BURST),
    ("GRANT_LIVE", 2, grant.HAS_LIVE_PAGE),
    ("GRANT_PARKS", 4, grant.PARKS),
    ("offsetof(struct live_page, is_shut)", 16, live.IS_SHUT_OFFSET),
    ("offsetof(struct usage_file, calls)", 40, usage.COUNTERS_OFFSET),
    ("offsetof(struct usage_file, wishes)", 44, usage.COUNTERS_OFFSET + usage.COUNTERS.size - 4),
    ("offsetof(struct usage_slot, calls_under_way)", 12, usage.GATE_OFFSET),
    ("offsetof(struct usage_slot, marks)", 16, usage.GATE_OFFSET + usage.GATE.size - 4),
    ("USES_SHARING", 1, usage.USES_SHARING),
    ("USES_NCCL", 2, usage.USES_NCCL),
    ("sizeof(struct live_page)", 18560, live.SIZE),
    ("WHOLE_CARD", 10000, live.WHOLE_CARD),
    ("offsetof(struct live_page, takes_turns)", 12, live.TAKES_TURNS_OFFSET),
    *(
        (f"offsetof(struct live_page, gpus[1].{field})", 1280 + 4 * n, live.offset_of(1, field))
        for n, field in enumerate(
            ("memory_mib", "compute_percent", "weight", "rank", "top_rank", "unlisted_weight")
        )
    ),
    ("offsetof(struct live_page, gpus[1].grow_to_mib)", 1304, live.offset_of(1, "grow_to_mib")),
    ("offsetof(struct live_page, gpus[1].answered)", 1308, live.offset_of(1, "answered")),
    ("offsetof(struct usage_file, ask)", 16, usage.ASK_OFFSET),
    ("offsetof(struct usage_file, all_wanted_mib)", 32, usage.ASK_OFFSET + usage.ASK.size - 4),
    ("offsetof(struct usage_file, refused_mib)", 36, usage.REFUSED_OFFSET),
    ("offsetof(struct usage_account, doubt_mib)", 44, usage.DOUBT_OFFSET),
    *(
        (
            f"offsetof(struct live_page, gpus[1].listed[1].{field})",
            1424 + 4 * n,
            live.listed_offset(1) + live.NEIGHBOUR.size + 4 * live.Neighbour._fields.index(field),
        )
        for n, field in enumerate(("id", "weight", "rank", "is_capped"))
    ),
    ("offsetof(struct share_status, goes_first)", 12, turns.GOES_FIRST_OFFSET),
    ("sizeof(struct time_file)", 4160, turns.TIME_SIZE),
    ("sizeof(struct time_account)", 256, turns.ACCOUNT_SIZE),
    ("sizeof(struct share_status)", 64, turns.SHARE_STATUS.size),
    ("offsetof(struct share_status, busy_until)", 24, struct.calcsize("<8sI4xQ")),
    ("sizeof(struct machine_state) <= 1 << 27", 1, sim_faults.FILE_BYTES == 1 << 27),
    ("sizeof(struct measured_file)", 131136, usage.MEASURED_SIZE),
    ("offsetof(struct measured_file, round_began_ns)", 16, usage.ROUND_BEGAN_OFFSET),
    ("offsetof(struct measured_file, corrections[2][5])", 16488, usage.correction_offset(2, 5)),
]


def test_both_sides_have_the_same_layout(tmp_path):
    prints = "".join(f'printf("%zu\\n", (size_t)({expression}));' for expression, _, _ in LAYOUT)
    includes = f'#include <stdio.h>\n#include "{build.NATIVE}/limiter/core/grant.h"\n'
    includes += f'#include "{build.NATIVE}/limiter/compute/time_format.h"\n'
    includes += f'#include "{build.NATIVE}/limiter/core/live_format.h"\n'
    includes += f'#include "{build.NATIVE}/simulator/state.h"\n'
    (tmp_path / "layout.c").write_text(f"{includes}int main(void) {{ {prints} }}\n")
    build.compile_c(build.portable_compiler(), tmp_path / "layout", [str(tmp_path / "layout.c")])
    in_c = map(int, subprocess.check_output([tmp_path / "layout"]).split())
    for (expression, pinned, in_python), found in zip(LAYOUT, in_c, strict=True):
        assert found == pinned == in_python, expression


@pytest.mark.parametrize("native", ["sanitized"], indirect=True)
def test_no_damage_to_the_files_crashes_their_readers(native, tmp_path):
    readers = ("core/grant", "compute/turns", "compute/share_status")
    sources = [Path(__file__).with_name("fuzz_files.c")]
    sources += (build.NATIVE / f"limiter/{name}.c" for name in readers)
    sources += (build.NATIVE / "common").glob("*.c")
    flags = ["-DSTANDALONE", *map(str, sources)]
    build.compile_c(["gcc", *build.SANITIZER_FLAGS], tmp_path / "fuzz", flags)
    opened = int(subprocess.check_output([tmp_path / "fuzz", "10000"], cwd=tmp_path))
    assert 1000 < opened < 9000
