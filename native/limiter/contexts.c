/* Contexts cost memory of their own, and take their allocations with them when they end. */
#include <pthread.h>
#include <stdlib.h>

#include "driver.h"
#include "slice.h"
#include "tracking.h"

struct created {
    struct created *next;
    CUcontext handle;
    unsigned gpu;
};

struct primary {
    pthread_mutex_t lock; /* held across the driver's call, which may create or end it */
    CUcontext handle;     /* NULL while it is not charged */
    unsigned references;
};

static pthread_mutex_t created_lock = PTHREAD_MUTEX_INITIALIZER;
static struct created *created_contexts;
static struct primary primaries[MAX_GPUS];

static void start_empty(void) {
    pthread_mutex_init(&created_lock, NULL);
    created_contexts = NULL;
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        primaries[gpu] = (struct primary){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void start_empty_here_and_in_children(void) {
    start_empty();
    pthread_atfork(NULL, NULL, start_empty);
}

static CUresult enter(CUdevice device, unsigned *gpu) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_empty_here_and_in_children);
    return slice_enter(device, gpu);
}

static bool reserve_context(unsigned gpu) {
    return slice_reserve(gpu, slice_limits(gpu)->context_mib);
}

static void settle_context(unsigned gpu, CUresult result) {
    uint32_t mib = slice_limits(gpu)->context_mib;
    slice_settle(gpu, mib, result == CUDA_SUCCESS ? mib : 0);
}

static void end_destroy(CUcontext handle, unsigned gpu, bool destroyed) {
    uint32_t allocated_mib = tracking_end_destroy(handle, destroyed);
    if (destroyed)
        slice_release(gpu, allocated_mib + slice_limits(gpu)->context_mib);
}

static void remember(struct created *context) {
    pthread_mutex_lock(&created_lock);
    context->next = created_contexts;
    created_contexts = context;
    pthread_mutex_unlock(&created_lock);
}

static struct created *forget(CUcontext handle) {
    pthread_mutex_lock(&created_lock);
    struct created **link = &created_contexts;
    while (*link && (*link)->handle != handle)
        link = &(*link)->next;
    struct created *context = *link;
    if (context)
        *link = context->next;
    pthread_mutex_unlock(&created_lock);
    return context;
}

static CUresult begin_create(CUdevice device, struct created **context) {
    unsigned gpu;
    CUresult result = enter(device, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    *context = malloc(sizeof **context);
    if (!*context || !reserve_context(gpu)) {
        free(*context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    (*context)->gpu = gpu;
    return CUDA_SUCCESS;
}

static CUresult end_create(struct created *context, const CUcontext *handle, CUresult result) {
    settle_context(context->gpu, result);
    if (result == CUDA_SUCCESS && handle) {
        context->handle = *handle;
        remember(context);
    } else {
        free(context);
    }
    return result;
}

#define CREATE(name, handle, ...)                                                                  \
    __extension__({                                                                                \
        struct created *context_;                                                                  \
        CUresult begun_ = begin_create(device, &context_);                                         \
        begun_ != CUDA_SUCCESS                                                                     \
            ? begun_                                                                               \
            : end_create(context_, handle, CALL_CUDA(name, handle, __VA_ARGS__));                  \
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
    CUresult (*driver_destroy)(CUcontext) = (CUresult (*)(CUcontext))driver_function(entry);
    if (!driver_destroy)
        return CUDA_ERROR_NOT_FOUND;
    struct created *context = forget(handle);
    if (!context)
        return driver_destroy(handle);
    tracking_begin_destroy(handle);
    CUresult result = driver_destroy(handle);
    end_destroy(handle, context->gpu, result == CUDA_SUCCESS);
    if (result == CUDA_SUCCESS)
        free(context);
    else
        remember(context);
    return result;
}

CUresult cuCtxDestroy(CUcontext handle) {
    return destroy(ENTRY_cuCtxDestroy, handle);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    return destroy(ENTRY_cuCtxDestroy_v2, handle);
}

static CUresult retain(struct primary *primary, unsigned gpu, CUcontext *handle, CUdevice device) {
    bool creates = !primary->handle;
    if (creates && !reserve_context(gpu))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = CALL_CUDA(cuDevicePrimaryCtxRetain, handle, device);
    if (creates)
        settle_context(gpu, result);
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
    CUresult result = enter(device, &gpu);
    if (result != CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&primaries[gpu].lock);
    result = retain(&primaries[gpu], gpu, handle, device);
    pthread_mutex_unlock(&primaries[gpu].lock);
    return result;
}

/* Our count says when the context may have ended; the driver says whether it has. */
static bool primary_has_ended(CUdevice device) {
    unsigned flags;
    int active = 1;
    return CALL_CUDA(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS &&
           !active;
}

enum ending { RELEASE, RESET };

static CUresult end_primary(enum entry_point entry, CUdevice device, enum ending ending) {
    CUresult (*driver_end)(CUdevice) = (CUresult (*)(CUdevice))driver_function(entry);
    if (!driver_end)
        return CUDA_ERROR_NOT_FOUND;
    unsigned gpu;
    if (slice_gpu_of_device(device, &gpu) != CUDA_SUCCESS || gpu == NO_GPU ||
        enter(device, &gpu) != CUDA_SUCCESS)
        return driver_end(device);

    struct primary *primary = &primaries[gpu];
    pthread_mutex_lock(&primary->lock);
    bool may_end = primary->handle && (ending == RESET || primary->references <= 1);
    if (may_end)
        tracking_begin_destroy(primary->handle);
    CUresult result = driver_end(device);
    if (result == CUDA_SUCCESS && ending == RELEASE && primary->references)
        primary->references--;
    if (primary->handle && primary_has_ended(device)) {
        if (!may_end)
            tracking_begin_destroy(primary->handle);
        end_destroy(primary->handle, gpu, true);
        primary->handle = NULL;
    } else if (may_end) {
        end_destroy(primary->handle, gpu, false);
    }
    pthread_mutex_unlock(&primary->lock);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease, device, RELEASE);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease_v2, device, RELEASE);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset, device, RESET);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset_v2, device, RESET);
}
