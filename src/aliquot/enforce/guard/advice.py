"""What the guard tells a tenant's owner."""

from aliquot.enforce.guard.guard import Finding
from aliquot.model.grant import HEADROOM_MIB

BYPASSED = (
    "a GPU process has loaded code with RTLD_DEEPBIND or dlmopen, which reaches the driver "
    "around the limiter"
)


def what_happened(finding: Finding, subject: str, card: str) -> str:
    tenant = finding.tenant
    use = f"{tenant.used_mib} MiB of {card}"
    if finding.kind == "unbooked":
        return f"{subject} uses {use} without having asked for that GPU."
    if finding.kind == "near-limit":
        return (
            f"{subject} uses {use}, and its limit is {tenant.limit_mib} MiB. No limiter holds it."
        )
    if finding.kind == "spared":
        return (
            f"{subject} uses {use}, over its limit of {tenant.limit_mib} MiB. It goes on running "
            "while the card has room, and is refused further memory."
        )
    if finding.kind == "bypassed":
        return (
            f"{subject} is not held by the limiter: {BYPASSED}. Past its limit of "
            f"{tenant.limit_mib} MiB it may be ended, and get no out-of-memory error."
        )
    victims = ", ".join(f"{pid} ({tenant.processes[pid]} MiB)" for pid in finding.pids[:5])
    victims = f"process {victims}" if len(finding.pids) == 1 else f"processes {victims}"
    victims += f" and {len(finding.pids) - 5} more" * (len(finding.pids) > 5)
    crowding = ", which its neighbours needed" * (tenant.mode == "unenforced")
    act = "ended" if finding.kind == "ended" else "would have ended"
    limit = "its pod's largest limit" if tenant.is_provisional else "its limit"
    return (
        f"{subject} used {use}, over {limit} of {tenant.limit_mib} MiB{crowding}, "
        f"so aliquot {act} its GPU {victims}."
    )


def framework_caps(limit_mib: int, total_mib: int, context_mib: int) -> str:
    """`total_mib` is what the framework sees: its slice under the limiter, or else the card."""
    room_mib = max(limit_mib - context_mib - HEADROOM_MIB, limit_mib // 2)
    part = f"{max(1, 1000 * room_mib // total_mib) / 1000:g}"
    return (
        f"Or cap the framework: PyTorch torch.cuda.set_per_process_memory_fraction({part}); "
        f"TensorFlow tf.config.LogicalDeviceConfiguration(memory_limit={room_mib}); "
        f"JAX XLA_PYTHON_CLIENT_MEM_FRACTION={part}; vLLM --gpu-memory-utilization {part}."
    )
