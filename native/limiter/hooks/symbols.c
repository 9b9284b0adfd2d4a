/* Asking for a kernel or a variable, or about one, can make the driver load it. */
#include "core/driver.h"
#include "memory/code.h"
#include "memory/kernels.h"

static CUresult place_here(CUmodule library) {
    struct place place;
    return find_current_place(&place) ? place_library(library, place) : CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *module, CUmodule library) {
    return place_here(library) ?: CALL_CUDA(cuLibraryGetModule, module, library);
}

/* A driver may load a variable or a function only when it is first asked for. */
#define LOOKING_UP(name, ...)                                                                      \
    __extension__({                                                                                \
        struct place place_;                                                                       \
        struct implicit_allocation call_ = {0};                                                    \
        bool is_watched_ = find_current_place(&place_);                                            \
        if (is_watched_)                                                                           \
            implicit_watch(&call_, place_.gpu);                                                    \
        CUresult found_ = CALL_CUDA(name, __VA_ARGS__);                                            \
        if (is_watched_)                                                                           \
            implicit_end(&call_, 0);                                                               \
        found_;                                                                                    \
    })

CUresult cuLibraryGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule library,
                            const char *name) {
    return place_here(library) ?: LOOKING_UP(cuLibraryGetGlobal, address, bytes, library, name);
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *bytes, CUmodule module,
                              const char *name) {
    return LOOKING_UP(cuModuleGetGlobal_v2, address, bytes, module, name);
}

CUresult cuModuleGetGlobal(unsigned *address, unsigned *bytes, CUmodule module, const char *name) {
    return LOOKING_UP(cuModuleGetGlobal, address, bytes, module, name);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    CUresult result = LOOKING_UP(cuModuleGetFunction, function, module, name);
    if (result == CUDA_SUCCESS && code_look_up(MODULE, (uintptr_t)module, NULL))
        kernels_note_origin(*function, module, false);
    return result;
}

CUresult cuLibraryGetKernel(CUfunction *kernel, CUmodule library, const char *name) {
    CUresult result = CALL_CUDA(cuLibraryGetKernel, kernel, library, name);
    if (result == CUDA_SUCCESS)
        kernels_note_origin(*kernel, library, true);
    return result;
}

CUresult cuLibraryEnumerateKernels(CUfunction *kernels, unsigned count, CUmodule library) {
    unsigned all = 0;
    CUresult result = CALL_CUDA(cuLibraryEnumerateKernels, kernels, count, library);
    if (result == CUDA_SUCCESS)
        CALL_CUDA(cuLibraryGetKernelCount, &all, library);
    for (unsigned i = 0; i < all && i < count; i++)
        kernels_note_origin(kernels[i], library, true);
    return result;
}

static bool is_current(CUdevice device) {
    CUdevice current;
    return CALL_CUDA(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == device;
}

/* To answer these, the driver loads the kernel. For another device, that is left to NVML to show.
 */
#define LOADING(is_here, name, parameters, ...)                                                    \
    CUresult name parameters {                                                                     \
        bool may_load = !is_steady((uintptr_t)kernel) && is_here;                                  \
        return (may_load ? load_kernel(kernel, NULL) : CUDA_SUCCESS)                               \
                   ?: CALL_CUDA(name, __VA_ARGS__);                                                \
    }

/* clang-format off */
LOADING(true, cuKernelGetFunction, (CUfunction *function, CUfunction kernel), function, kernel)
LOADING(is_current(device), cuKernelGetAttribute,
        (int *value, int attribute, CUfunction kernel, CUdevice device),
        value, attribute, kernel, device)
LOADING(is_current(device), cuKernelSetAttribute,
        (int attribute, int value, CUfunction kernel, CUdevice device),
        attribute, value, kernel, device)
LOADING(is_current(device), cuKernelSetCacheConfig,
        (CUfunction kernel, int config, CUdevice device), kernel, config, device)
LOADING(true, cuFuncLoad, (CUfunction kernel), kernel)
LOADING(true, cuFuncGetAttribute, (int *value, int attribute, CUfunction kernel),
        value, attribute, kernel)
LOADING(true, cuFuncSetAttribute, (CUfunction kernel, int attribute, int value),
        kernel, attribute, value)
LOADING(true, cuOccupancyMaxActiveBlocksPerMultiprocessor,
        (int *blocks, CUfunction kernel, int threads, size_t shared_bytes),
        blocks, kernel, threads, shared_bytes)
LOADING(true, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags,
        (int *blocks, CUfunction kernel, int threads, size_t shared_bytes, unsigned flags),
        blocks, kernel, threads, shared_bytes, flags)
/* clang-format on */
