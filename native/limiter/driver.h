/* The table of entry points, and the way to the driver's own functions. */
#pragma once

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
    X(cuMemAlloc)                                                                                  \
    X(cuMemAlloc_v2)                                                                               \
    X(cuMemAllocPitch)                                                                             \
    X(cuMemAllocPitch_v2)                                                                          \
    X(cuMemAllocManaged)                                                                           \
    X(cuMemFree)                                                                                   \
    X(cuMemFree_v2)                                                                                \
    X(cuMemGetInfo)                                                                                \
    X(cuMemGetInfo_v2)                                                                             \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDeviceTotalMem_v2)                                                                         \
    X(nvmlDeviceGetMemoryInfo)                                                                     \
    X(nvmlDeviceGetMemoryInfo_v2)

#define CALLED_ENTRY_POINTS(X)                                                                     \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(nvmlDeviceGetUUID)

#define ENTRY_POINT_ID(name) ENTRY_##name,
enum entry_point {
    WRAPPED_ENTRY_POINTS(ENTRY_POINT_ID) CALLED_ENTRY_POINTS(ENTRY_POINT_ID) ENTRY_POINT_COUNT
};

extern const char *const entry_point_names[ENTRY_POINT_COUNT];

typedef void *(*dlsym_function)(void *handle, const char *name);
dlsym_function libc_dlsym(void);

/* NULL if the program has not loaded the library, or if this driver lacks the function. */
void *driver_function(enum entry_point entry);

#define CALL_DRIVER(missing, name, ...)                                                            \
    __extension__({                                                                                \
        __typeof__(&name) function_ = (__typeof__(&name))driver_function(ENTRY_##name);            \
        function_ ? function_(__VA_ARGS__) : (missing);                                            \
    })
#define CALL_CUDA(name, ...) CALL_DRIVER(CUDA_ERROR_NOT_FOUND, name, __VA_ARGS__)
#define CALL_NVML(name, ...) CALL_DRIVER(NVML_ERROR_FUNCTION_NOT_FOUND, name, __VA_ARGS__)

/* For code that runs inside `dlsym`, which a sanitizer calls before it is ready to check. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "undefined")))
