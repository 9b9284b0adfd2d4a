"""The kernel driver's settings, and what stands between it and a tenant."""

import re
from collections.abc import Iterator

from aliquot.model.findings import Check, Part, check, untested
from aliquot.probes.audit.facts import Parameters, Surface

_REGISTRIES = ("RegistryDwords", "RegistryDwordsPerDevice")
# As the driver reads it: in any case, without blanks, and with any number but zero for true.
_NO_SCRUB = re.compile(r"(?:^|;)RMDisableScrubOnFree=(?:0x0*[1-9a-f]|0*[1-9])", re.IGNORECASE)
_RELOAD = "the nvidia module's options (/etc/modprobe.d), and reload the module."
_SECCOMP_OFF = 0


def scrub_setting(parameters: Parameters) -> Check:
    values = parameters.values
    if _REGISTRIES[0] not in values:
        why = parameters.problem or f"{parameters.path} has no {_REGISTRIES[0]}"
        return check("scrub-setting", untested("The setting", why, "Run the audit on the host."))
    return check("scrub-setting", *_scrubbing(values))


def _scrubbing(values: dict[str, str]) -> Iterator[Part]:
    read = "The kernel module's parameters"
    where = [key for key in _REGISTRIES if _NO_SCRUB.search(values.get(key, "").replace(" ", ""))]
    for key in where:
        text = f"{read} have RMDisableScrubOnFree in {key}: freed memory is not scrubbed."
        yield Part(text, "fail", f"Remove RMDisableScrubOnFree from NVreg_{key} in {_RELOAD}")
    if not where:
        yield Part(f"{read} do not set RMDisableScrubOnFree, so its default holds.", "pass")
    if values.get("InitializeSystemMemoryAllocations") == "0":
        text = "InitializeSystemMemoryAllocations is 0: the driver does not clear host memory."
        yield Part(text, "fail", f"Remove NVreg_InitializeSystemMemoryAllocations from {_RELOAD}")


def surface(seen: Surface, parameters: Parameters) -> Check:
    nodes = ", ".join(seen.device_nodes) or "none"
    return check(
        "driver-surface",
        Part(f"GPU device nodes that user {seen.user} can open: {nodes}."),
        _capabilities(seen),
        _seccomp(seen),
        _counters(parameters),
        Part(
            f"Sandbox: {seen.sandbox}, which passes on only the ioctls that it knows."
            if seen.sandbox
            else "Sandbox: gVisor was not seen, so every ioctl goes straight to the kernel driver."
        ),
    )


def _capabilities(seen: Surface) -> Part:
    if seen.capabilities is None:
        return untested("Capabilities", "/proc/self/status does not give them")
    if not seen.capabilities:
        return Part("Capabilities: none that administers the driver or reaches around it.", "pass")
    text = f"Capabilities: {', '.join(seen.capabilities)}, which make it an administrator."
    if seen.is_tenant and not seen.sandbox:
        return Part(text, "fail", "Remove `privileged` and these from the securityContext.")
    return Part(text, "warn", "Give tenants none of these; --node shows what a pod gets.")


def _seccomp(seen: Surface) -> Part:
    if seen.sandbox:
        return Part("Seccomp: the sandbox answers system calls in the kernel's place.")
    if seen.seccomp is None:
        return untested("Seccomp", "/proc/self/status does not give it")
    if seen.seccomp == _SECCOMP_OFF:
        fix = "Set securityContext.seccompProfile.type: RuntimeDefault."
        return Part("Seccomp: no profile.", "warn", fix)
    return Part("Seccomp: a filter is on. The runtimes' default ones allow every ioctl.", "pass")


def _counters(parameters: Parameters) -> Part:
    setting = parameters.values.get("RmProfilingAdminOnly")
    if setting is None:
        return untested("Performance counters", parameters.problem or "the driver does not say")
    if setting == "0":
        text = "Performance counters: open to every user, and they tell of a neighbour's work."
        return Part(text, "fail", f"Set NVreg_RestrictProfilingToAdminUsers=1 in {_RELOAD}")
    return Part("Performance counters: for administrators only.", "pass")
