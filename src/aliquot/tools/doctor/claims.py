"""Whether DRA claims are served."""

from collections.abc import Iterator

from aliquot.model.claims import DEVICE_CLASS
from aliquot.tools.doctor.facts import Facts
from aliquot.tools.doctor.verdicts import Verdict


def claims(facts: Facts) -> Iterator[Verdict]:
    if facts.why_no_claims:
        seen = f"Claims are off, and every other form is served: {facts.why_no_claims}"
        is_wanted = facts.config and facts.config.dra_alpha
        fix = "turn that gate on in the API server, or take draAlpha out of the config"
        yield Verdict("warn", seen, fix) if is_wanted else Verdict("pass", seen)
        return
    if not facts.has_device_class:
        fix = "run `helm upgrade` again, or apply `aliquot manifests device-class`"
        yield Verdict("fail", f"There is no DeviceClass {DEVICE_CLASS}", fix)
    for node in (node for node in facts.nodes if node.gpus):
        if node.name in facts.ticket_nodes:
            yield Verdict("pass", "it serves claims", about=node.name)
        else:
            fix = "see its agent's log, and check that agent.kubeletDir is the kubelet's --root-dir"
            yield Verdict("fail", "it has no ResourceSlice, so no claim goes there", fix, node.name)
