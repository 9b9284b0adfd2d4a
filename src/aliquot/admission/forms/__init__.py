"""The table of request forms. The webhook's match conditions are generated from it."""

from aliquot.admission.forms import aliyun
from aliquot.admission.forms.form import Form
from aliquot.admission.forms.native import NATIVE
from aliquot.admission.forms.nvidia import NVIDIA
from aliquot.model.config import Config
from aliquot.model.names import SEAT

_GPU_KEY_PREFIXES = (
    "nvidia.com/gpu",
    "nvidia.com/mig-",
    "aliyun.com/gpu",
    "volcano.sh/gpu",
    "volcano.sh/vgpu",
    "amd.com/gpu",
    "gpu.intel.com/",
)


def vendor_forms(config: Config) -> tuple[Form, ...]:
    return NVIDIA, aliyun.BY_UNIT[config.aliyun_memory_unit]


def all_forms(config: Config) -> tuple[Form, ...]:
    return NATIVE, *vendor_forms(config)


def served_keys(config: Config) -> list[str]:
    return [key for form in all_forms(config) for key in form.keys]


def is_unserved_gpu_key(key: str, config: Config) -> bool:
    return key.startswith(_GPU_KEY_PREFIXES) and key != SEAT and key not in served_keys(config)
