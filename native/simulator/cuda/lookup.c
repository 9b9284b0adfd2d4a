/* `cuGetProcAddress`: a base name and a CUDA version choose among a function's variants. */
#include <string.h>

#include "api.h"
#include "process.h"
#include "sizes.h"

enum { FOUND, SYMBOL_NOT_FOUND, VERSION_NOT_SUFFICIENT };
#define STREAM_FLAGS 3u

#define SINCE(version, name, suffix) {#name, version, (void *)name##suffix}
/* Variants of one name stand oldest first. */
static const struct {
    const char *name;
    int since;
    void *function;
} variants[] = {
    SINCE(2000, cuInit, ),
    SINCE(2020, cuDriverGetVersion, ),
    SINCE(6000, cuGetErrorName, ),
    SINCE(6000, cuGetErrorString, ),
    SINCE(11030, cuGetProcAddress, ),
    SINCE(12000, cuGetProcAddress, _v2),
    SINCE(2000, cuDeviceGet, ),
    SINCE(2000, cuDeviceGetCount, ),
    SINCE(2000, cuDeviceGetName, ),
    SINCE(9020, cuDeviceGetUuid, ),
    SINCE(11040, cuDeviceGetUuid, _v2),
    SINCE(2000, cuDeviceTotalMem, ),
    SINCE(3020, cuDeviceTotalMem, _v2),
    SINCE(2000, cuDeviceGetAttribute, ),
    SINCE(4010, cuDeviceGetPCIBusId, ),
    SINCE(2000, cuDeviceComputeCapability, ),
    SINCE(7000, cuDevicePrimaryCtxRetain, ),
    SINCE(7000, cuDevicePrimaryCtxRelease, ),
    SINCE(11000, cuDevicePrimaryCtxRelease, _v2),
    SINCE(7000, cuDevicePrimaryCtxReset, ),
    SINCE(11000, cuDevicePrimaryCtxReset, _v2),
    SINCE(7000, cuDevicePrimaryCtxGetState, ),
    SINCE(2000, cuCtxCreate, ),
    SINCE(3020, cuCtxCreate, _v2),
    SINCE(11040, cuCtxCreate, _v3),
    SINCE(12050, cuCtxCreate, _v4),
    SINCE(2000, cuCtxDestroy, ),
    SINCE(4000, cuCtxDestroy, _v2),
    SINCE(4000, cuCtxGetCurrent, ),
    SINCE(4000, cuCtxSetCurrent, ),
    SINCE(4000, cuCtxPushCurrent, _v2),
    SINCE(4000, cuCtxPopCurrent, _v2),
    SINCE(2000, cuCtxGetDevice, ),
    SINCE(13000, cuCtxGetDevice, _v2),
    SINCE(2000, cuCtxSynchronize, ),
    SINCE(13000, cuCtxSynchronize, _v2),
    SINCE(2000, cuMemAlloc, ),
    SINCE(3020, cuMemAlloc, _v2),
    SINCE(2000, cuMemAllocPitch, ),
    SINCE(3020, cuMemAllocPitch, _v2),
    SINCE(6000, cuMemAllocManaged, ),
    SINCE(2000, cuMemFree, ),
    SINCE(3020, cuMemFree, _v2),
    SINCE(2000, cuMemGetInfo, ),
    SINCE(3020, cuMemGetInfo, _v2),
    SINCE(3020, cuMemGetAddressRange, _v2),
    SINCE(3020, cuMemcpyHtoD, _v2),
    SINCE(3020, cuMemcpyDtoH, _v2),
    SINCE(3020, cuMemcpyDtoD, _v2),
    SINCE(3020, cuMemsetD8, _v2),
    SINCE(3020, cuMemsetD32, _v2),
};

/* As in NVIDIA's library, a miss is a success with a NULL function here, and an error in v1. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *outcome) {
    REQUIRE(name && function && flags <= STREAM_FLAGS);
    int miss = SYMBOL_NOT_FOUND;
    *function = NULL;
    for (unsigned i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variants[i].name, name) != 0)
            continue;
        miss = VERSION_NOT_SUFFICIENT;
        if (variants[i].since <= version)
            *function = variants[i].function;
    }
    if (outcome)
        *outcome = *function ? FOUND : miss;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
