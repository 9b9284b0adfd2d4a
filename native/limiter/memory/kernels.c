#include "memory/kernels.h"

#include <stdlib.h>

#include "core/contexts.h"
#include "core/driver.h"
#include "core/objects.h"
#include "core/slice.h"
#include "memory/code.h"
#include "memory/context_limits.h"
#include "memory/reserve.h"

/* Where a handle comes from, or else what is known of it in one context. */
struct kernel {
    struct driver_object object;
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

static bool look_up(enum object_kind kind, uint64_t key, struct kernel *copy) {
    objects_lock();
    struct kernel *kernel = (struct kernel *)object_find(kind, key);
    if (kernel)
        *copy = *kernel;
    objects_unlock();
    return kernel != NULL;
}

static void store(const struct kernel *copy) {
    objects_lock();
    struct kernel *kernel = (struct kernel *)object_find(copy->object.kind, copy->object.key);
    if (kernel)
        object_unlink(&kernel->object);
    if ((kernel = kernel ?: malloc(sizeof *kernel))) {
        *kernel = *copy;
        object_link(&kernel->object);
    }
    objects_unlock();
}

void kernels_note_origin(CUfunction function, CUmodule origin, bool is_library) {
    store(&(struct kernel){.object = {.kind = KERNEL_ORIGIN, .key = (uintptr_t)function},
                           .origin = origin,
                           .is_of_library = is_library});
}

static bool may_be_of(const struct driver_object *object, const void *origin) {
    const struct kernel *kernel = (const struct kernel *)object;
    return !kernel->origin || kernel->origin == origin;
}

void kernels_forget_of(CUmodule origin) {
    objects_end(objects_take_if(KERNEL_ORIGIN, may_be_of, origin), true);
    objects_end(objects_take_if(LOADED_KERNEL, may_be_of, origin), true);
    kernels_look_again();
}

static struct driver_object loaded_in(struct place place, uint64_t key) {
    return (struct driver_object){
        .kind = LOADED_KERNEL, .key = key, .gpu = place.gpu, .context = place.context};
}

static CUresult load_in(struct place place, CUfunction handle, struct kernel *kernel) {
    uint64_t key = key_in_context(handle, place.context);
    if (look_up(LOADED_KERNEL, key, kernel))
        return CUDA_SUCCESS;
    *kernel = (struct kernel){0};
    look_up(KERNEL_ORIGIN, (uintptr_t)handle, kernel);
    struct implicit_allocation call = {.gpu = place.gpu};
    if ((kernel->is_of_library && place_library(kernel->origin, place)) || !implicit_begin(&call))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUfunction function = handle;
    int stack_bytes = 0;
    CUresult result =
        kernel->is_of_library ? CALL_CUDA(cuKernelGetFunction, &function, handle) : CUDA_SUCCESS;
    result = result ?: CALL_CUDA(cuFuncGetAttribute, &stack_bytes, CU_FUNCTION_STACK, function);
    if (!implicit_end_and_check(&call, 0) || result == CUDA_ERROR_OUT_OF_MEMORY)
        return CUDA_ERROR_OUT_OF_MEMORY;
    kernel->object = loaded_in(place, key);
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
    launch->key = launch->is_captured ? 0 : kernel.object.key;
    return CUDA_SUCCESS;
}

CUresult launch_prepare(struct launch *launch, CUfunction function, CUstream stream) {
    *launch = (struct launch){.function = function};
    if (!function || is_steady((uintptr_t)function) ||
        context_of_stream(stream, &launch->context) != CUDA_SUCCESS ||
        is_steady(key_in_context(function, owning_context(launch->context))))
        return CUDA_SUCCESS;
    int capturing = 0;
    CALL_CUDA(cuStreamIsCapturing, stream, &capturing);
    launch->is_captured = capturing;
    return IN_CONTEXT(launch->context, prepare_here(launch));
}

void launch_begin(struct launch *launch) {
    if (launch->is_first)
        IN_CONTEXT(launch->context, (implicit_watch(&launch->implicit, launch->place.gpu), 0));
}

CUresult launch_end(struct launch *launch, CUresult result) {
    if (launch->is_first)
        IN_CONTEXT(launch->context, implicit_end(&launch->implicit, 0));
    if (result != CUDA_SUCCESS || !launch->key)
        return result;
    struct kernel kernel = {.object = loaded_in(launch->place, launch->key)};
    look_up(LOADED_KERNEL, launch->key, &kernel);
    kernel.was_launched = true;
    store(&kernel);
    /* The bare handle skips all of this, so it must mean one thing only. */
    bool is_plain = !kernel.is_of_library || context_count() == 1;
    mark_steady(is_plain ? (uintptr_t)launch->function : launch->key);
    return result;
}
