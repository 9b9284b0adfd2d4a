#include "core/chip.h"

#include "core/driver.h"
#include "core/slice.h"
#include "sizes.h"

/* Cards from 82 to 188 multiprocessors report within 5% of this. `model/chips.py` has it too. */
#define CONTEXT_BYTES_PER_THREAD 2048
#define CONTEXT_MARGIN_MIB 24

uint64_t resident_threads(CUdevice device) {
    int multiprocessors = 0, threads = 0;
    CALL_CUDA(cuDeviceGetAttribute, &multiprocessors, CU_DEVICE_MULTIPROCESSORS, device);
    CALL_CUDA(cuDeviceGetAttribute, &threads, CU_DEVICE_THREADS_PER_MULTIPROCESSOR, device);
    return times((uint64_t)multiprocessors, (uint64_t)threads);
}

unsigned compute_capability(void) {
    int major = 0, minor = 0;
    CUdevice device;
    if (CALL_CUDA(cuCtxGetDevice, &device) != CUDA_SUCCESS)
        device = 0;
    CALL_CUDA(cuDeviceGetAttribute, &major, CU_DEVICE_CAPABILITY_MAJOR, device);
    CALL_CUDA(cuDeviceGetAttribute, &minor, CU_DEVICE_CAPABILITY_MINOR, device);
    return (unsigned)(10 * major + minor);
}

uint32_t context_estimate_mib(unsigned gpu, CUdevice device) {
    uint64_t mib = times(resident_threads(device), CONTEXT_BYTES_PER_THREAD) / MIB;
    return mib ? clamp32(mib + mib / 32 + CONTEXT_MARGIN_MIB) / BLOCK_MIB * BLOCK_MIB
               : slice_limits(gpu)->context_mib;
}
