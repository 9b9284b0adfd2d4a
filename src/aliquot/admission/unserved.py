"""Names what a pod asks for that aliquot knows of and does not give."""

from collections.abc import Iterator

from aliquot.admission.claims import is_ours
from aliquot.admission.forms import is_unserved_gpu_key
from aliquot.model.claims import DEVICE_CLASS, Claims
from aliquot.model.config import Config
from aliquot.model.keys import HAMI_PRIORITY, MEMORY
from aliquot.model.podspec import Pod


def unserved_parts(pod: Pod, config: Config, known: Claims) -> Iterator[str]:
    keys = dict.fromkeys(k for member in pod.members() for k in member.container.resource_names)
    for key in keys:
        if is_unserved_gpu_key(key, config):
            yield (
                f"aliquot does not serve {key}, and leaves it to its own device plugin; "
                f"for a slice of an NVIDIA GPU, ask for {MEMORY}"
            )
    if HAMI_PRIORITY in keys and config.nvidia_gpu != "ignore":
        yield f"aliquot does not serve {HAMI_PRIORITY}: it has no effect"
    for claim in pod.spec.resource_claims:
        template = claim.resource_claim_template_name
        if template and template not in known.templates:
            yield (
                f"the DRA claim {claim.name} is left to its own driver, since its template "
                f"{template} was not found; for {DEVICE_CLASS}, that must come before the pod"
            )
        elif not is_ours(claim, known):
            yield f"aliquot does not serve the DRA claim {claim.name}, and leaves it to its driver"
