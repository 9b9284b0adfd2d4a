"""The resource names under which pods ask for GPUs, and under which quotas limit them."""

from aliquot.model.names import PREFIX, SEAT

MEMORY = PREFIX + "gpu-memory"
COMPUTE = PREFIX + "gpu-compute"
GPUS = PREFIX + "gpus"
THOUSANDTHS = PREFIX + "thousandths"  # It lacks "gpu", which Kubeflow Trainer takes for a count.

# Only the webhook writes these. No node may list them: a kubelet fails a running pod for good when
# a listed sum falls, and an autoscaler would believe that it can place a slice.
TOTAL_SLICES = PREFIX + "total-slices"
TOTAL_MEMORY = PREFIX + "total-memory"
TOTAL_THOUSANDTHS = PREFIX + "total-thousandths"
TOTAL_COMPUTE = PREFIX + "total-compute"
TOTAL_OF = {MEMORY: TOTAL_MEMORY, THOUSANDTHS: TOTAL_THOUSANDTHS, COMPUTE: TOTAL_COMPUTE}
TOTALS = (TOTAL_SLICES, *TOTAL_OF.values())
WRITTEN_BY_US = (SEAT, *TOTALS)

NVIDIA_PREFIX = "nvidia.com/"
NVIDIA_GPU = NVIDIA_PREFIX + "gpu"
MIG_PREFIX = NVIDIA_PREFIX + "mig-"
SHARED_SUFFIX = ".shared"

HAMI_MEMORY = "nvidia.com/gpumem"
HAMI_MEMORY_PERCENT = "nvidia.com/gpumem-percentage"
HAMI_COMPUTE = "nvidia.com/gpucores"
HAMI_PRIORITY = "nvidia.com/priority"

VOLCANO_GPUS = "volcano.sh/vgpu-number"
VOLCANO_MEMORY = "volcano.sh/vgpu-memory"
VOLCANO_MEMORY_PERCENT = "volcano.sh/vgpu-memory-percentage"
VOLCANO_COMPUTE = "volcano.sh/vgpu-cores"

HUAWEI_MEMORY = "volcano.sh/gpu-mem.128Mi"
HUAWEI_COMPUTE = "volcano.sh/gpu-core.percentage"
HUAWEI_UNIT_MIB = 128

ALIYUN_MEMORY = "aliyun.com/gpu-mem"
ALIYUN_COMPUTE = "aliyun.com/gpu-core.percentage"
ALIYUN_UNIT_MIB = {"GiB": 1024, "MiB": 1}

# The families of names under which a device plugin may offer NVIDIA's cards.
FAMILIES = (NVIDIA_GPU, "nvidia.com/mig", "aliyun.com/gpu", "volcano.sh/gpu", "volcano.sh/vgpu")


def is_offer(key: str) -> bool:
    """Whether NVIDIA's own device plugin may advertise this name."""
    return key.removesuffix(SHARED_SUFFIX) == NVIDIA_GPU or key.startswith(MIG_PREFIX)
