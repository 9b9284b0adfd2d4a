/* The table of entry points, and the way to the driver's own functions. */
#pragma once

#include <stdatomic.h>

#include "copy_calls.h"
#include "cuda_api.h"
#include "nvml_api.h"

#define WRAPPED_ENTRY_POINTS(X)                                                                    \
    X(cuGetProcAddress)                                                                            \
    X(cuGetProcAddress_v2)                                                                         \
    X(cuCtxCreate)                                                                                 \
    X(cuCtxCreate_v2)                                                                              \
    X(cuCtxCreate_v3)                                                                              \
    X(cuCtxCreate_v4)                                                                              \
    X(cuCtxDestroy)                                                                                \
    X(cuCtxDestroy_v2)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxRelease_v2)                                                                \
    X(cuDevicePrimaryCtxReset)                                                                     \
    X(cuDevicePrimaryCtxReset_v2)                                                                  \
    X(cuGreenCtxCreate)                                                                            \
    X(cuGreenCtxDestroy)                                                                           \
    X(cuCtxFromGreenCtx)                                                                           \
    X(cuCtxSetLimit)                                                                               \
    X(cuMemAlloc)                                                                                  \
    X(cuMemAlloc_v2)                                                                               \
    X(cuMemAllocPitch)                                                                             \
    X(cuMemAllocPitch_v2)                                                                          \
    X(cuMemAllocManaged)                                                                           \
    X(cuMemFree)                                                                                   \
    X(cuMemFree_v2)                                                                                \
    X(cuMemAllocAsync)                                                                             \
    X(cuMemAllocAsync_ptsz)                                                                        \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemAllocFromPoolAsync_ptsz)                                                                \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemFreeAsync_ptsz)                                                                         \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolDestroy)                                                                            \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuCtxSynchronize)                                                                            \
    X(cuCtxSynchronize_v2)                                                                         \
    X(cuEventQuery)                                                                                \
    X(cuStreamQuery)                                                                               \
    X(cuStreamQuery_ptsz)                                                                          \
    X(cuEventSynchronize)                                                                          \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamDestroy_v2)                                                                          \
    X(cuStreamSynchronize)                                                                         \
    X(cuStreamSynchronize_ptsz)                                                                    \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemRetainAllocationHandle)                                                                 \
    X(cuMemExportToShareableHandle)                                                                \
    X(cuMemImportFromShareableHandle)                                                              \
    X(cuIpcGetMemHandle)                                                                           \
    X(cuIpcOpenMemHandle)                                                                          \
    X(cuIpcOpenMemHandle_v2)                                                                       \
    X(cuIpcCloseMemHandle)                                                                         \
    X(cuMemPrefetchAsync)                                                                          \
    X(cuMemPrefetchAsync_ptsz)                                                                     \
    X(cuMemPrefetchAsync_v2)                                                                       \
    X(cuMemPrefetchAsync_v2_ptsz)                                                                  \
    X(cuMemPrefetchBatchAsync)                                                                     \
    X(cuMemPrefetchBatchAsync_ptsz)                                                                \
    X(cuMemDiscardAndPrefetchBatchAsync)                                                           \
    X(cuMemDiscardAndPrefetchBatchAsync_ptsz)                                                      \
    X(cuArrayCreate)                                                                               \
    X(cuArrayCreate_v2)                                                                            \
    X(cuArray3DCreate)                                                                             \
    X(cuArray3DCreate_v2)                                                                          \
    X(cuMipmappedArrayCreate)                                                                      \
    X(cuArrayDestroy)                                                                              \
    X(cuMipmappedArrayDestroy)                                                                     \
    X(cuGraphAddMemAllocNode)                                                                      \
    X(cuGraphAddKernelNode)                                                                        \
    X(cuGraphAddKernelNode_v2)                                                                     \
    X(cuGraphAddNode)                                                                              \
    X(cuGraphAddNode_v2)                                                                           \
    X(cuGraphAddNode_v3)                                                                           \
    X(cuGraphInstantiate)                                                                          \
    X(cuGraphInstantiate_v2)                                                                       \
    X(cuGraphInstantiateWithFlags)                                                                 \
    X(cuGraphInstantiateWithParams)                                                                \
    X(cuGraphInstantiateWithParams_ptsz)                                                           \
    X(cuGraphUpload)                                                                               \
    X(cuGraphUpload_ptsz)                                                                          \
    X(cuGraphLaunch)                                                                               \
    X(cuGraphLaunch_ptsz)                                                                          \
    X(cuGraphExecDestroy)                                                                          \
    X(cuDeviceGraphMemTrim)                                                                        \
    X(cuModuleLoad)                                                                                \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleLoadDataEx)                                                                          \
    X(cuModuleLoadFatBinary)                                                                       \
    X(cuModuleUnload)                                                                              \
    X(cuLibraryLoadData)                                                                           \
    X(cuLibraryLoadFromFile)                                                                       \
    X(cuLibraryUnload)                                                                             \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleGetGlobal)                                                                           \
    X(cuModuleGetGlobal_v2)                                                                        \
    X(cuLibraryGetModule)                                                                          \
    X(cuLibraryGetGlobal)                                                                          \
    X(cuLibraryGetKernel)                                                                          \
    X(cuLibraryEnumerateKernels)                                                                   \
    X(cuKernelGetFunction)                                                                         \
    X(cuKernelGetAttribute)                                                                        \
    X(cuKernelSetAttribute)                                                                        \
    X(cuKernelSetCacheConfig)                                                                      \
    X(cuFuncLoad)                                                                                  \
    X(cuFuncGetAttribute)                                                                          \
    X(cuFuncSetAttribute)                                                                          \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                 \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)                                        \
    X(cuLaunchKernel)                                                                              \
    X(cuLaunchKernel_ptsz)                                                                         \
    X(cuLaunchKernelEx)                                                                            \
    X(cuLaunchKernelEx_ptsz)                                                                       \
    X(cuLaunchCooperativeKernel)                                                                   \
    X(cuLaunchCooperativeKernel_ptsz)                                                              \
    X(cuLaunchCooperativeKernelMultiDevice)                                                        \
    X(cuLaunch)                                                                                    \
    X(cuLaunchGrid)                                                                                \
    X(cuLaunchGridAsync)                                                                           \
    X(cuMemcpyHtoD)                                                                                \
    X(cuMemcpyHtoD_v2)                                                                             \
    X(cuMemcpyHtoD_v2_ptds)                                                                        \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyHtoDAsync_v2)                                                                        \
    X(cuMemcpyHtoDAsync_v2_ptsz)                                                                   \
    X(cuMemcpyDtoH)                                                                                \
    X(cuMemcpyDtoH_v2)                                                                             \
    X(cuMemcpyDtoH_v2_ptds)                                                                        \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyDtoHAsync_v2)                                                                        \
    X(cuMemcpyDtoHAsync_v2_ptsz)                                                                   \
    X(cuMemcpyDtoD)                                                                                \
    X(cuMemcpyDtoD_v2)                                                                             \
    X(cuMemcpyDtoD_v2_ptds)                                                                        \
    X(cuMemcpyDtoDAsync)                                                                           \
    X(cuMemcpyDtoDAsync_v2)                                                                        \
    X(cuMemcpyDtoDAsync_v2_ptsz)                                                                   \
    X(cuMemcpy)                                                                                    \
    X(cuMemcpy_ptds)                                                                               \
    X(cuMemcpyAsync)                                                                               \
    X(cuMemcpyAsync_ptsz)                                                                          \
    X(cuMemcpyPeerAsync)                                                                           \
    X(cuMemcpyPeerAsync_ptsz)                                                                      \
    X(cuMemGetInfo)                                                                                \
    X(cuMemGetInfo_v2)                                                                             \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceTotalMem_v2)                                                                         \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetMemoryInfo_v2)

#define CALLED_ENTRY_POINTS(X)                                                                     \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetLimit)                                                                               \
    X(cuCtxPushCurrent_v2)                                                                         \
    X(cuCtxPopCurrent_v2)                                                                          \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuEventElapsedTime)                                                                          \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamGetCtx_v2)                                                                           \
    X(cuStreamIsCapturing)                                                                         \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuDeviceGetMemPool)                                                                          \
    X(cuDeviceGetDefaultMemPool)                                                                   \
    X(cuMemGetDefaultMemPool)                                                                      \
    X(cuMemPoolGetAttribute)                                                                       \
    X(cuMemGetAddressRange_v2)                                                                     \
    X(cuPointerGetAttribute)                                                                       \
    X(cuMemGetAllocationPropertiesFromHandle)                                                      \
    X(cuArrayGetMemoryRequirements)                                                                \
    X(cuMipmappedArrayGetMemoryRequirements)                                                       \
    X(cuGraphGetNodes)                                                                             \
    X(cuGraphNodeGetType)                                                                          \
    X(cuGraphMemAllocNodeGetParams)                                                                \
    X(cuGraphKernelNodeGetParams)                                                                  \
    X(cuGraphKernelNodeGetParams_v2)                                                               \
    X(cuLibraryGetKernelCount)                                                                     \
    X(cuModuleGetLoadingMode)                                                                      \
    X(cuGraphChildGraphNodeGetGraph)                                                               \
    X(cuDeviceGetGraphMemAttribute)                                                                \
    X(nvmlDeviceGetUUID)

#define ENTRY_POINT_ID(name) ENTRY_##name,
enum entry_point {
    WRAPPED_ENTRY_POINTS(ENTRY_POINT_ID) CALLED_ENTRY_POINTS(ENTRY_POINT_ID) ENTRY_POINT_COUNT
};

/* Arrays, not pointers, so that loading the limiter has nothing to relocate. */
#define LONGEST_NAME 56
extern const char entry_point_names[ENTRY_POINT_COUNT][LONGEST_NAME];
extern _Atomic(void *) driver_functions[ENTRY_POINT_COUNT];

void *resolve_driver_function(enum entry_point entry);

/* NULL if the program has not loaded the library, or if this driver lacks the function. */
static inline void *driver_function(enum entry_point entry) {
    void *function = atomic_load_explicit(&driver_functions[entry], memory_order_acquire);
    return __builtin_expect(function != NULL, 1) ? function : resolve_driver_function(entry);
}

#define CALL_DRIVER(missing, like, entry, ...)                                                     \
    __extension__({                                                                                \
        __typeof__(&like) function_ = (__typeof__(&like))driver_function(entry);                   \
        function_ ? function_(__VA_ARGS__) : (missing);                                            \
    })
/* For one of several variants that have the signature of `like`. */
#define CALL_VARIANT(like, entry, ...) CALL_DRIVER(CUDA_ERROR_NOT_FOUND, like, entry, __VA_ARGS__)
#define CALL_CUDA(name, ...) CALL_VARIANT(name, ENTRY_##name, __VA_ARGS__)
#define CALL_NVML(name, ...)                                                                       \
    CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, name, ENTRY_##name, __VA_ARGS__)
