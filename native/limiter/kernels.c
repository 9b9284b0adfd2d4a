#include "kernels.h"

#include <stdlib.h>

#include "charges.h"
#include "context_limits.h"
#include "contexts.h"
#include "driver.h"
#include "holdings.h"
#include "modules.h"
#include "pacing.h"

/* Where a handle comes from, or else what is known of it in one context. */
struct kernel {
    struct holding holding;
    CUmodule origin; /* NULL if that is not known */
    bool is_of_library, was_launched;
    uint32_t stack_bytes;
};

_Atomic uint64_t steady_keys[1 << STEADY_BITS];
static atomic_bool any_is_steady;

void kernels_look_again(void) {
    if (!atomic_exchange(&any_is_steady, false))
        return;
    for (size_t cell = 0; cell < COUNT_OF(steady_keys); cell++)
        if (atomic_load_explicit(&steady_keys[cell], memory_order_relaxed))
            steady_keys[cell] = 0;
}

void mark_steady(uint64_t key) {
    *steady_cell(key) = key;
    any_is_steady = true;
}

static bool look_up(enum holding_kind kind, uint64_t key, struct kernel *copy) {
    holdings_lock();
    struct kernel *kernel = (struct kernel *)holding_find(kind, key);
    if (kernel)
        *copy = *kernel;
    holdings_unlock();
    return kernel != NULL;
}

static void store(const struct kernel *copy) {
    holdings_lock();
    struct kernel *kernel = (struct kernel *)holding_find(copy->holding.kind, copy->holding.key);
    if (kernel)
        holding_unlink(&kernel->holding);
    if ((kernel = kernel ?: malloc(sizeof *kernel))) {
        *kernel = *copy;
        holding_link(&kernel->holding);
    }
    holdings_unlock();
}

void kernels_note_origin(CUfunction function, CUmodule origin, bool is_library) {
    store(&(struct kernel){.holding = {.kind = KERNEL_ORIGIN, .key = (uintptr_t)function},
                           .origin = origin,
                           .is_of_library = is_library});
}

static bool may_be_of(const struct holding *holding, const void *origin) {
    const struct kernel *kernel = (const struct kernel *)holding;
    return !kernel->origin || kernel->origin == origin;
}

void kernels_forget_of(CUmodule origin) {
    holdings_end(holdings_take_if(KERNEL_ORIGIN, may_be_of, origin), true);
    holdings_end(holdings_take_if(LOADED_KERNEL, may_be_of, origin), true);
    kernels_look_again();
}

static struct holding loaded_in(struct place place, uint64_t key) {
    return (struct holding){
        .kind = LOADED_KERNEL, .key = key, .gpu = place.gpu, .context = place.context};
}

static CUresult load_in(struct place place, CUfunction handle, struct kernel *kernel) {
    uint64_t key = key_in_context(handle, place.context);
    if (look_up(LOADED_KERNEL, key, kernel))
        return CUDA_SUCCESS;
    *kernel = (struct kernel){0};
    look_up(KERNEL_ORIGIN, (uintptr_t)handle, kernel);
    struct unseen call = {.gpu = place.gpu};
    if ((kernel->is_of_library && place_library(kernel->origin, place)) || !unseen_begin(&call))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUfunction function = handle;
    int stack_bytes = 0;
    CUresult result =
        kernel->is_of_library ? CALL_CUDA(cuKernelGetFunction, &function, handle) : CUDA_SUCCESS;
    result = result ?: CALL_CUDA(cuFuncGetAttribute, &stack_bytes, CU_FUNCTION_STACK, function);
    if (!unseen_end_and_check(&call, 0) || result == CUDA_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    kernel->holding = loaded_in(place, key);
    kernel->stack_bytes = (uint32_t)stack_bytes;
    if (result == CUDA_SUCCESS) /* Any other error is for the program's own call to give. */
        store(kernel);
    return CUDA_SUCCESS;
}

CUresult load_kernel(CUfunction function, uint32_t *stack_bytes) {
    struct place place;
    struct kernel kernel = {0};
    CUresult result =
        function && find_current_place(&place) ? load_in(place, function, &kernel) : CUDA_SUCCESS;
    if (stack_bytes)
        *stack_bytes = kernel.stack_bytes;
    return result;
}

static CUresult prepare_here(struct launch *launch) {
    struct kernel kernel;
    if (!find_current_place(&launch->place))
        return CUDA_SUCCESS;
    struct place place = launch->place;
    /* A captured launch does not run, so its stack is left to the graph. */
    if (load_in(place, launch->function, &kernel) ||
        (!launch->is_captured && grow_stack(place, kernel.stack_bytes)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    launch->is_first = !kernel.was_launched && !launch->is_captured;
    /* Its first launch can still take a little, and cannot be undone. */
    if (launch->is_first && !reserve_borrowing(place.gpu, 0, MOST_OF_THE_HEADROOM))
        return CUDA_ERROR_OUT_OF_MEMORY;
    launch->key = launch->is_captured ? 0 : kernel.holding.key;
    return CUDA_SUCCESS;
}

CUresult launch_prepare(struct launch *launch, CUfunction function, CUstream stream) {
    *launch = (struct launch){.function = function};
    if (!function || context_of_stream(stream, &launch->context) != CUDA_SUCCESS ||
        is_steady(key_in_context(function, owning_context(launch->context))))
        return CUDA_SUCCESS;
    int capturing = 0;
    CALL_CUDA(cuStreamIsCapturing, stream, &capturing);
    launch->is_captured = capturing;
    return IN_CONTEXT(launch->context, prepare_here(launch));
}

void launch_begin(struct launch *launch) {
    if (launch->is_first)
        IN_CONTEXT(launch->context, (unseen_watch(&launch->unseen, launch->place.gpu), 0));
}

CUresult launch_end(struct launch *launch, CUresult result) {
    if (launch->is_first)
        IN_CONTEXT(launch->context, unseen_end(&launch->unseen, 0));
    if (result != CUDA_SUCCESS || !launch->key)
        return result;
    struct kernel kernel = {.holding = loaded_in(launch->place, launch->key)};
    look_up(LOADED_KERNEL, launch->key, &kernel);
    kernel.was_launched = true;
    store(&kernel);
    /* The bare handle skips all of this, and pacing too, so it must mean one thing only. */
    bool is_plain = !paces_launches && (!kernel.is_of_library || context_count() == 1);
    mark_steady(is_plain ? (uintptr_t)launch->function : launch->key);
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
