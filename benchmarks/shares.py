"""How close completed work comes to a compute share, under the limiter and under the peer."""

from pathlib import Path

from benchmarks.limiter import PEER, Environment, Rows, peer_variables
from native import build
from tests.hardware import share_cases
from tests.support.shares import Card, Tenant, compile_busy

SECONDS = 8


class _UnderThePeer(Card):  # type: ignore[misc]
    def environment(self, tenant: Tenant) -> Environment:
        bare: Environment = super().environment(tenant._replace(share=None))
        limit = {"CUDA_DEVICE_SM_LIMIT": str(tenant.share), "GPU_CORE_UTILIZATION_POLICY": "force"}
        return bare | peer_variables(self.folder) | limit if tenant.share else bare


def share_accuracy(folder: Path, bare: Environment, uuid: str) -> tuple[Rows, bool]:
    program = compile_busy(folder / "busy", build.portable_compiler())
    ours, theirs = (kind(folder, program, uuid, bare) for kind in (Card, _UnderThePeer))
    rows, met = [["COMPLETED WORK, % (simulated GPU)", "SHARE", "PEER", "ALIQUOT"]], True
    for name, tenants in share_cases.SHAPES.items():
        got = share_cases.percents(ours, tenants, SECONDS)
        peer = share_cases.listed(share_cases.percents(theirs, tenants, SECONDS)) if PEER else "-"
        met &= share_cases.are_within_points(tenants, got)
        rows.append([name, " ".join(str(t.share) for t in tenants), peer, share_cases.listed(got)])
    for name, case in share_cases.conduct_cases(ours, SECONDS):
        verdict, detail = case()
        met &= verdict == "pass"
        rows.append([name, "", "", detail + " (missed)" * (verdict != "pass")])
    return rows, met
