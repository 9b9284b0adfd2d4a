/* `cuGetProcAddress`: a base name and a CUDA version choose among a function's variants. */
#include <string.h>

#include "api.h"
#include "process.h"
#include "sizes.h"
#include "unsupported.h"

enum { FOUND, SYMBOL_NOT_FOUND, VERSION_NOT_SUFFICIENT };
#define STREAM_FLAGS 3u

#define PER_THREAD_STREAM 2u

#define SINCE(version, name, suffix) {#name, version, (void *)name##suffix, NULL}
#define STREAMED(version, name, suffix)                                                            \
    {#name, version, (void *)name##suffix, (void *)name##suffix##_ptsz}
#define AT_ONCE_STREAMED(version, name, suffix)                                                    \
    {#name, version, (void *)name##suffix, (void *)name##suffix##_ptds}
#define LACKED(version, name) {#name, version, (void *)not_supported, NULL},

static CUresult not_supported(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* Variants of one name stand oldest first. */
static const struct {
    const char *name;
    int since;
    void *function, *per_thread;
} variants[] = {SINCE(2000, cuInit, ),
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
                SINCE(2000, cuMemcpyHtoD, ),
                AT_ONCE_STREAMED(3020, cuMemcpyHtoD, _v2),
                SINCE(2000, cuMemcpyDtoH, ),
                AT_ONCE_STREAMED(3020, cuMemcpyDtoH, _v2),
                SINCE(2000, cuMemcpyDtoD, ),
                AT_ONCE_STREAMED(3020, cuMemcpyDtoD, _v2),
                SINCE(3020, cuMemsetD8, _v2),
                SINCE(3020, cuMemsetD32, _v2),
                SINCE(2020, cuMemHostAlloc, ),
                SINCE(3020, cuMemAllocHost, _v2),
                SINCE(2000, cuMemFreeHost, ),
                SINCE(2000, cuMemcpyHtoDAsync, ),
                STREAMED(3020, cuMemcpyHtoDAsync, _v2),
                SINCE(2000, cuMemcpyDtoHAsync, ),
                STREAMED(3020, cuMemcpyDtoHAsync, _v2),
                SINCE(6050, cuMemHostRegister, _v2),
                SINCE(4000, cuMemHostUnregister, ),
                SINCE(3020, cuMemHostGetDevicePointer, _v2),
                SINCE(2000, cuMemcpyDtoDAsync, ),
                STREAMED(3020, cuMemcpyDtoDAsync, _v2),
                AT_ONCE_STREAMED(4000, cuMemcpy, ),
                STREAMED(4000, cuMemcpyAsync, ),
                SINCE(3020, cuMemsetD8Async, ),
                SINCE(5050, cuStreamCreateWithPriority, ),
                SINCE(12050, cuGreenCtxStreamCreate, ),
                SINCE(5050, cuCtxGetStreamPriorityRange, ),
                SINCE(5050, cuStreamGetPriority, ),
                SINCE(5050, cuStreamGetFlags, ),
                SINCE(5000, cuStreamAddCallback, ),
                STREAMED(4000, cuMemcpyPeerAsync, ),
                SINCE(4000, cuDeviceCanAccessPeer, ),
                SINCE(4000, cuCtxEnablePeerAccess, ),
                SINCE(4000, cuCtxDisablePeerAccess, ),
                SINCE(3010, cuCtxGetLimit, ),
                SINCE(3010, cuCtxSetLimit, ),
                SINCE(12040, cuGreenCtxCreate, ),
                SINCE(12040, cuGreenCtxDestroy, ),
                SINCE(12040, cuCtxFromGreenCtx, ),
                SINCE(12040, cuDeviceGetDevResource, ),
                SINCE(12040, cuDevResourceGenerateDesc, ),
                SINCE(4000, cuPointerGetAttribute, ),
                SINCE(2000, cuStreamCreate, ),
                SINCE(2000, cuStreamDestroy, ),
                SINCE(4000, cuStreamDestroy, _v2),
                STREAMED(2000, cuStreamSynchronize, ),
                STREAMED(9020, cuStreamGetCtx, ),
                STREAMED(12050, cuStreamGetCtx, _v2),
                STREAMED(10000, cuStreamIsCapturing, ),
                STREAMED(10010, cuStreamBeginCapture, _v2),
                STREAMED(10000, cuStreamEndCapture, ),
                SINCE(10010, cuThreadExchangeStreamCaptureMode, ),
                SINCE(2000, cuEventCreate, ),
                STREAMED(2000, cuEventRecord, ),
                SINCE(2000, cuEventQuery, ),
                SINCE(2000, cuEventElapsedTime, ),
                SINCE(12080, cuEventElapsedTime, _v2),
                STREAMED(2000, cuStreamQuery, ),
                STREAMED(3020, cuStreamWaitEvent, ),
                SINCE(10000, cuGraphKernelNodeGetParams, ),
                SINCE(12000, cuGraphKernelNodeGetParams, _v2),
                SINCE(10000, cuGraphAddKernelNode, ),
                SINCE(12000, cuGraphAddKernelNode, _v2),
                SINCE(2000, cuEventSynchronize, ),
                SINCE(4000, cuEventDestroy, _v2),
                STREAMED(11020, cuMemAllocAsync, ),
                STREAMED(11020, cuMemAllocFromPoolAsync, ),
                STREAMED(11020, cuMemFreeAsync, ),
                SINCE(11020, cuMemPoolCreate, ),
                SINCE(11020, cuMemPoolDestroy, ),
                SINCE(11020, cuMemPoolTrimTo, ),
                SINCE(11020, cuMemPoolGetAttribute, ),
                SINCE(11020, cuMemPoolSetAttribute, ),
                SINCE(11020, cuDeviceGetMemPool, ),
                SINCE(11020, cuDeviceSetMemPool, ),
                SINCE(11020, cuDeviceGetDefaultMemPool, ),
                SINCE(13000, cuMemGetDefaultMemPool, ),
                SINCE(10020, cuMemAddressReserve, ),
                SINCE(10020, cuMemAddressFree, ),
                SINCE(10020, cuMemCreate, ),
                SINCE(10020, cuMemRelease, ),
                SINCE(10020, cuMemMap, ),
                SINCE(10020, cuMemUnmap, ),
                SINCE(10020, cuMemSetAccess, ),
                SINCE(10020, cuMemGetAllocationGranularity, ),
                SINCE(10020, cuMemGetAllocationPropertiesFromHandle, ),
                SINCE(11000, cuMemRetainAllocationHandle, ),
                SINCE(10020, cuMemExportToShareableHandle, ),
                SINCE(10020, cuMemImportFromShareableHandle, ),
                SINCE(4010, cuIpcGetMemHandle, ),
                SINCE(4010, cuIpcOpenMemHandle, ),
                SINCE(11000, cuIpcOpenMemHandle, _v2),
                SINCE(4010, cuIpcCloseMemHandle, ),
                STREAMED(8000, cuMemPrefetchAsync, ),
                STREAMED(12020, cuMemPrefetchAsync, _v2),
                STREAMED(13000, cuMemPrefetchBatchAsync, ),
                STREAMED(13000, cuMemDiscardAndPrefetchBatchAsync, ),
                SINCE(2000, cuArrayCreate, ),
                SINCE(3020, cuArrayCreate, _v2),
                SINCE(2000, cuArray3DCreate, ),
                SINCE(3020, cuArray3DCreate, _v2),
                SINCE(2000, cuArrayDestroy, ),
                SINCE(5000, cuMipmappedArrayCreate, ),
                SINCE(5000, cuMipmappedArrayDestroy, ),
                SINCE(11060, cuArrayGetMemoryRequirements, ),
                SINCE(11060, cuMipmappedArrayGetMemoryRequirements, ),
                SINCE(10000, cuGraphCreate, ),
                SINCE(10000, cuGraphDestroy, ),
                SINCE(11040, cuGraphAddMemAllocNode, ),
                SINCE(11040, cuGraphAddMemFreeNode, ),
                SINCE(12020, cuGraphAddNode, ),
                SINCE(12030, cuGraphAddNode, _v2),
                SINCE(13040, cuGraphAddNode, _v3),
                SINCE(10000, cuGraphGetNodes, ),
                SINCE(10000, cuGraphNodeGetType, ),
                SINCE(11040, cuGraphMemAllocNodeGetParams, ),
                SINCE(10000, cuGraphInstantiate, ),
                SINCE(11000, cuGraphInstantiate, _v2),
                SINCE(11040, cuGraphInstantiateWithFlags, ),
                STREAMED(12000, cuGraphInstantiateWithParams, ),
                STREAMED(11010, cuGraphUpload, ),
                STREAMED(10000, cuGraphLaunch, ),
                SINCE(10000, cuGraphExecDestroy, ),
                SINCE(11040, cuDeviceGraphMemTrim, ),
                SINCE(11040, cuDeviceGetGraphMemAttribute, ),
                SINCE(2000, cuModuleLoad, ),
                SINCE(2000, cuModuleLoadData, ),
                SINCE(2010, cuModuleLoadDataEx, ),
                SINCE(2000, cuModuleLoadFatBinary, ),
                SINCE(2000, cuModuleUnload, ),
                SINCE(2000, cuModuleGetFunction, ),
                SINCE(12000, cuLibraryLoadData, ),
                SINCE(12000, cuLibraryLoadFromFile, ),
                SINCE(12000, cuLibraryUnload, ),
                SINCE(12000, cuLibraryGetKernel, ),
                SINCE(11070, cuModuleGetLoadingMode, ),
                SINCE(2000, cuModuleGetGlobal, ),
                SINCE(3020, cuModuleGetGlobal, _v2),
                SINCE(12000, cuLibraryGetModule, ),
                SINCE(12000, cuLibraryGetGlobal, ),
                SINCE(12040, cuLibraryGetKernelCount, ),
                SINCE(12040, cuLibraryEnumerateKernels, ),
                SINCE(12000, cuKernelGetFunction, ),
                SINCE(12000, cuKernelGetAttribute, ),
                SINCE(12000, cuKernelSetAttribute, ),
                SINCE(12000, cuKernelSetCacheConfig, ),
                SINCE(12040, cuFuncLoad, ),
                SINCE(2020, cuFuncGetAttribute, ),
                SINCE(9000, cuFuncSetAttribute, ),
                SINCE(6050, cuOccupancyMaxActiveBlocksPerMultiprocessor, ),
                SINCE(7000, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, ),
                STREAMED(4000, cuLaunchKernel, ),
                STREAMED(11060, cuLaunchKernelEx, ),
                STREAMED(9000, cuLaunchCooperativeKernel, ),
                SINCE(9000, cuLaunchCooperativeKernelMultiDevice, ),
                SINCE(2000, cuLaunch, ),
                SINCE(2000, cuLaunchGrid, ),
                SINCE(2000, cuLaunchGridAsync, ),
                SINCE(10000, cuLaunchHostFunc, ),
                SINCE(12080, cuCheckpointProcessGetState, ),
                SINCE(12080, cuCheckpointProcessLock, ),
                SINCE(12080, cuCheckpointProcessCheckpoint, ),
                SINCE(12080, cuCheckpointProcessRestore, ),
                SINCE(12080, cuCheckpointProcessUnlock, ),
                UNSUPPORTED_CALLS(LACKED)};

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
            *function = flags & PER_THREAD_STREAM && variants[i].per_thread ? variants[i].per_thread
                                                                            : variants[i].function;
    }
    if (outcome)
        *outcome = *function ? FOUND : miss;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* NVRTC calls this without asking whether it exists. There is no table here, and there must never
 * be one: they are how NVIDIA's runtime checks that a driver is NVIDIA's. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    REQUIRE(table && id);
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}
