"""Compute shares and priority, under the limiter and under the peer."""

from pathlib import Path

from benchmarks.limiter import PEER, Environment, Rows, peer_variables
from native import build
from tests.hardware import priority_cases, share_cases
from tests.support.shares import Card, Tenant, compile_busy

SECONDS = 8
# A thread that loses the CPU only adds to a p99, so each side's best round counts, also alone.
ROUNDS = 3
ROUND_SECONDS = 7


class _UnderThePeer(Card):  # type: ignore[misc]
    def environment(self, tenant: Tenant) -> Environment:
        bare: Environment = super().environment(tenant._replace(share=None))
        limit = {"CUDA_DEVICE_SM_LIMIT": str(tenant.share), "GPU_CORE_UTILIZATION_POLICY": "force"}
        limit["CUDA_TASK_PRIORITY"] = "0" if tenant.urgent else "1"
        return bare | peer_variables(self.folder) | limit if tenant.share else bare


def share_accuracy(folder: Path, bare: Environment, uuid: str) -> tuple[Rows, bool]:
    program = compile_busy(folder / "busy", build.portable_compiler())
    ours, theirs = (kind(folder, program, uuid, bare) for kind in (Card, _UnderThePeer))
    rows, met = [["COMPLETED WORK, % (simulated GPU)", "SHARE", "PEER", "ALIQUOT"]], True
    for name, tenants in share_cases.SHAPES.items():
        got = share_cases.percents(ours, tenants, SECONDS)
        peer = share_cases.listed(share_cases.percents(theirs, tenants, SECONDS)) if PEER else "-"
        met &= share_cases.are_within_points(tenants, got)
        rows.append([name, share_cases.shares_of(tenants), peer, share_cases.listed(got)])
    for name, case in share_cases.conduct_cases(ours, SECONDS):
        verdict, detail = case()
        met &= verdict == "pass"
        rows.append([name, "", "", detail + " (missed)" * (verdict != "pass")])
    return rows, met


def urgent_latency(folder: Path, bare: Environment, uuid: str) -> tuple[Rows, bool]:
    program = compile_busy(folder / "busy", build.portable_compiler())
    ours, theirs = (kind(folder, program, uuid, bare) for kind in (Card, _UnderThePeer))
    title = "URGENT P99 OVER ALONE, BATCH'S PART OF THE REST (simulated GPU)"
    rows, met = [[title, "ALONE", "TIME-SLICING", "PEER", "ALIQUOT", "TARGET"]], True
    target = priority_cases.Outcome(priority_cases.MOST_SLOWDOWN, priority_cases.LEAST_OF_THE_REST)
    alone_ms: dict[str, float] = {}
    for name, tenants in (priority_cases.WITH_TARGETS | priority_cases.WITHOUT_TARGETS).items():
        service = repr(share_cases.unlimited(tenants[:1]))
        alone_ms[service] = alone_ms.get(service) or min(
            priority_cases.p99_alone_ms(ours, tenants, ROUND_SECONDS) for _ in range(ROUNDS)
        )
        # The peer holds back only a tenant that has a limit, so it gets the rest as limits.
        limited = [tenant._replace(share=50 // (len(tenants) - 1)) for tenant in tenants[1:]]
        sides = [(ours, tenants), (ours, share_cases.unlimited(tenants))]
        sides += [(theirs, [tenants[0], *limited])] * bool(PEER)
        rounds = [
            [priority_cases.outcome(*side, ROUND_SECONDS, alone_ms[service]) for side in sides]
            for _ in range(ROUNDS)
        ]
        got, sliced, *peer = map(min, zip(*rounds, strict=True))
        has_target = name in priority_cases.WITH_TARGETS
        met &= got.is_on_target or not has_target
        figures = sliced, *(peer or "-"), got, target if has_target else "-"
        rows.append([name, f"{alone_ms[service]:.1f} ms", *map(str, figures)])
    return rows, met
