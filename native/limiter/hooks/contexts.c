/* Contexts cost memory of their own, and take their allocations with them when they end. */
#include <pthread.h>
#include <stdlib.h>

#include "compute/pacing.h"
#include "core/chip.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "core/objects.h"
#include "core/slice.h"
#include "memory/code.h"
#include "memory/context_limits.h"
#include "memory/kernels.h"
#include "memory/pools.h"
#include "memory/reserve.h"
#include "memory/tracking.h"

struct green {
    struct driver_object object;
    CUdevice device;
};

static _Atomic uint32_t estimates[MAX_GPUS];

/* Returns what it has reserved, or 0. */
static uint32_t begin_context(unsigned gpu, CUdevice device, struct shortage *shortage) {
    if (!estimates[gpu])
        estimates[gpu] = context_estimate_mib(gpu, device);
    /* The libraries that come with it are in doubt until it has been measured. */
    uint32_t mib = clamp32((uint64_t)estimates[gpu] + eager_libraries_mib());
    return reserve_context(gpu, mib, shortage) ? mib : 0;
}

static void settle_context(unsigned gpu, uint32_t reserved_mib, CUresult result) {
    count_contexts(gpu, result == CUDA_SUCCESS);
    kernels_look_again();
    settle(gpu, TALLY_CONTEXT, reserved_mib, result == CUDA_SUCCESS ? estimates[gpu] : 0);
}

static struct driver_object *begin_destroy(CUcontext handle, unsigned gpu) {
    pacing_forget(handle);
    begin_free(gpu);
    tracking_begin_destroy(handle);
    return objects_take_of(handle);
}

static void end_destroy(CUcontext handle, unsigned gpu, struct driver_object *owned,
                        bool destroyed) {
    tracking_end_destroy(handle, destroyed);
    objects_end(owned, destroyed);
    if (destroyed) {
        count_contexts(gpu, -1);
        kernels_look_again();
        void_measurement(gpu);
        release(gpu, TALLY_CONTEXT, estimates[gpu]);
        pools_after_finishing(NULL);
    }
    end_free(gpu);
}

static CUresult begin_create(CUdevice device, struct driver_object **context,
                             uint32_t *reserved_mib) {
    unsigned gpu;
    CUresult result = slice_enter(device, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    if (!(*context = malloc(sizeof **context)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct shortage shortage = {0};
    do
        *reserved_mib = begin_context(gpu, device, &shortage);
    while (make_up_for(&shortage));
    if (!*reserved_mib) {
        free(*context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    **context = (struct driver_object){.kind = CREATED_CONTEXT, .gpu = gpu};
    return CUDA_SUCCESS;
}

static CUresult end_create(struct driver_object *context, uint32_t reserved_mib,
                           const CUcontext *handle, CUresult result) {
    unsigned gpu = context->gpu;
    settle_context(gpu, reserved_mib, result);
    if (result != CUDA_SUCCESS || !handle) {
        free(context);
        return result;
    }
    context->key = (uintptr_t)*handle;
    object_put(context);
    if (has_turned_out_to_fit(gpu))
        return CUDA_SUCCESS;
    cuCtxDestroy_v2(*handle);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

#define CREATE(name, handle, ...)                                                                  \
    __extension__({                                                                                \
        struct driver_object *context_;                                                            \
        uint32_t reserved_mib_;                                                                    \
        CUresult begun_ = begin_create(device, &context_, &reserved_mib_);                         \
        begun_ != CUDA_SUCCESS                                                                     \
            ? begun_                                                                               \
            : end_create(context_, reserved_mib_, handle, CALL_CUDA(name, handle, __VA_ARGS__));   \
    })

CUresult cuCtxCreate(CUcontext *handle, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate, handle, flags, device);
}

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate_v2, handle, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *handle, void *affinities, int affinity_count, unsigned flags,
                        CUdevice device) {
    return CREATE(cuCtxCreate_v3, handle, affinities, affinity_count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *handle, void *parameters, unsigned flags, CUdevice device) {
    return CREATE(cuCtxCreate_v4, handle, parameters, flags, device);
}

static CUresult destroy(enum entry_point entry, CUcontext handle) {
    struct driver_object *context = object_take(CREATED_CONTEXT, (uintptr_t)handle);
    if (!context)
        return CALL_VARIANT(cuCtxDestroy, entry, handle);
    struct driver_object *owned = begin_destroy(handle, context->gpu);
    CUresult result = CALL_VARIANT(cuCtxDestroy, entry, handle);
    end_destroy(handle, context->gpu, owned, result == CUDA_SUCCESS);
    object_end(context, result == CUDA_SUCCESS);
    return result;
}

CUresult cuCtxDestroy(CUcontext handle) {
    return destroy(ENTRY_cuCtxDestroy, handle);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    return destroy(ENTRY_cuCtxDestroy_v2, handle);
}

static CUresult retain(unsigned gpu, CUcontext *handle, CUdevice device,
                       struct shortage *shortage) {
    struct primary *primary = &primaries[gpu];
    bool creates = !primary->handle;
    uint32_t reserved_mib = creates ? begin_context(gpu, device, shortage) : 0;
    if (creates && !reserved_mib)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = CALL_CUDA(cuDevicePrimaryCtxRetain, handle, device);
    if (creates)
        settle_context(gpu, reserved_mib, result);
    if (result == CUDA_SUCCESS) {
        primary->handle = *handle;
        primary->references++;
    }
    return result;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    if (!handle)
        return CALL_CUDA(cuDevicePrimaryCtxRetain, handle, device);
    unsigned gpu;
    CUresult result = slice_enter(device, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    struct shortage shortage = {0};
    bool creates;
    do {
        pthread_mutex_lock(&primaries[gpu].lock);
        creates = !primaries[gpu].handle;
        result = retain(gpu, handle, device, &shortage);
        pthread_mutex_unlock(&primaries[gpu].lock);
    } while (make_up_for(&shortage));
    if (result != CUDA_SUCCESS || !creates || has_turned_out_to_fit(gpu))
        return result;
    cuDevicePrimaryCtxRelease_v2(device);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static bool primary_has_ended(CUdevice device) {
    unsigned flags;
    int active = 1;
    return CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS &&
           !active;
}

static CUresult driver_end(enum entry_point entry, CUdevice device, CUgreenCtx green) {
    return green ? CALL_CUDA(cuGreenCtxDestroy, green)
                 : CALL_VARIANT(cuDevicePrimaryCtxRelease, entry, device);
}

/* Our count says when the context may end; the driver says whether it has. */
static CUresult end_primary(enum entry_point entry, CUdevice device, CUgreenCtx green) {
    unsigned gpu;
    if (slice_gpu_of_device(device, &gpu) != CUDA_SUCCESS || gpu == NO_GPU)
        return driver_end(entry, device, green);
    bool resets =
        entry == ENTRY_cuDevicePrimaryCtxReset || entry == ENTRY_cuDevicePrimaryCtxReset_v2;

    struct primary *primary = &primaries[gpu];
    pthread_mutex_lock(&primary->lock);
    CUcontext handle = primary->handle;
    bool may_end = handle && (resets || primary->references <= 1);
    struct driver_object *owned = may_end ? begin_destroy(handle, gpu) : NULL;
    CUresult result = driver_end(entry, device, green);
    if (result == CUDA_SUCCESS && !resets && primary->references)
        primary->references--;
    bool ended = handle && primary_has_ended(device);
    if (ended && !may_end)
        owned = begin_destroy(handle, gpu);
    if (ended || may_end)
        end_destroy(handle, gpu, owned, ended);
    if (ended)
        primary->handle = NULL;
    pthread_mutex_unlock(&primary->lock);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease, device, NULL);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease_v2, device, NULL);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset, device, NULL);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset_v2, device, NULL);
}

/* A green context retains the primary one. We do so first, where that can be refused, and then
 * let its reference stand in for ours. */
CUresult cuGreenCtxCreate(CUgreenCtx *handle, void *resources, CUdevice device, unsigned flags) {
    if (!handle)
        return CALL_CUDA(cuGreenCtxCreate, handle, resources, device, flags);
    struct green *green = malloc(sizeof *green);
    CUcontext primary;
    CUresult result = green ? cuDevicePrimaryCtxRetain(&primary, device) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS) {
        result = CALL_CUDA(cuGreenCtxCreate, handle, resources, device, flags);
        if (result != CUDA_SUCCESS)
            cuDevicePrimaryCtxRelease_v2(device);
    }
    if (result != CUDA_SUCCESS) {
        free(green);
        return result;
    }
    CALL_CUDA(cuDevicePrimaryCtxRelease_v2, device);
    *green = (struct green){{.kind = GREEN_CONTEXT, .key = (uintptr_t)*handle}, device};
    slice_gpu_of_device(device, &green->object.gpu);
    unsigned gpu = green->object.gpu;
    object_put(&green->object);
    add_doubt(gpu, estimates[gpu]);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
    struct green *green = (struct green *)object_take(GREEN_CONTEXT, (uintptr_t)handle);
    if (!green)
        return CALL_CUDA(cuGreenCtxDestroy, handle);
    pacing_forget(NULL);
    CUcontext context = NULL;
    CALL_CUDA(cuCtxFromGreenCtx, &context, handle);
    struct driver_object *alias = object_take(GREEN_ALIAS, (uintptr_t)context);
    CUresult result = end_primary(ENTRY_cuGreenCtxDestroy, green->device, handle);
    object_end(&green->object, result == CUDA_SUCCESS);
    objects_end(alias, result == CUDA_SUCCESS);
    return result;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx handle) {
    return context_of_green(context, handle);
}

CUresult cuCtxSetLimit(int limit, size_t value) {
    CUcontext context;
    unsigned gpu;
    CUresult result = slice_enter_current(&context, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    result = limit >= 0 && limit < SIZED_LIMITS
                 ? set_sized_limit(owning_context(context), gpu, limit, value)
                 : CALL_CUDA(cuCtxSetLimit, limit, value);
    ask_to_be_measured(gpu);
    if (limit == CU_LIMIT_STACK)
        kernels_look_again();
    return result;
}
