/* Raising a context's stack, heap or printf buffer allocates. Their defaults are part of the
 * context's own cost. */
#include "memory/context_limits.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/capture.h"
#include "core/chip.h"
#include "core/driver.h"
#include "core/objects.h"
#include "memory/reserve.h"

struct limits {
    struct driver_object object;
    size_t defaults[SIZED_LIMITS];
    uint32_t charged_mib[SIZED_LIMITS];
};

/* A stack is made at once, and the two buffers only when a kernel first uses them. */
static enum tally tally_of(int limit) {
    return limit == CU_LIMIT_STACK ? TALLY_CONTEXT : TALLY_INEXACT;
}

static void release_limits(struct driver_object *object) {
    for (int limit = 0; limit < SIZED_LIMITS; limit++)
        release(object->gpu, tally_of(limit), ((struct limits *)object)->charged_mib[limit]);
}

/* With the lock held. It lives as long as its context. */
static struct limits *limits_of(CUcontext context, unsigned gpu) {
    struct limits *limits = (struct limits *)object_find(CONTEXT_LIMITS, (uintptr_t)context);
    if (limits || !(limits = calloc(1, sizeof *limits)))
        return limits;
    limits->object = (struct driver_object){.kind = CONTEXT_LIMITS,
                                            .key = (uintptr_t)context,
                                            .gpu = gpu,
                                            .context = context,
                                            .release = release_limits};
    for (int limit = 0; limit < SIZED_LIMITS; limit++)
        CALL_CUDA(cuCtxGetLimit, &limits->defaults[limit], limit);
    object_link(&limits->object);
    return limits;
}

/* Every thread that the device can hold at once has a stack. */
static uint64_t copies_of(int limit) {
    CUdevice device;
    bool is_stack = limit == CU_LIMIT_STACK && CALL_CUDA(cuCtxGetDevice, &device) == CUDA_SUCCESS;
    return is_stack ? resident_threads(device) ?: 1 : 1;
}

static CUresult try_limit(CUcontext context, unsigned gpu, int limit, size_t value,
                          struct shortage *shortage) {
    objects_lock();
    struct limits *limits = limits_of(context, gpu);
    uint32_t before = limits ? limits->charged_mib[limit] : 0;
    objects_unlock();
    if (!limits)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint32_t after = blocks_mib(times(left_of(value, limits->defaults[limit]), copies_of(limit)));
    uint32_t more = (uint32_t)left_of(after, before);
    if (more && !reserve_without_growing(gpu, more, shortage))
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = CALL_CUDA(cuCtxSetLimit, limit, value);
    objects_lock();
    before = limits->charged_mib[limit];
    after = limits->charged_mib[limit] = result == CUDA_SUCCESS ? after : before;
    add_doubt(gpu, (uint32_t)left_of(before, after) + after / 8);
    settle(gpu, tally_of(limit), more, (uint32_t)left_of(after, before));
    release(gpu, tally_of(limit), (uint32_t)left_of(before, after));
    objects_unlock();
    return result;
}

CUresult set_sized_limit(CUcontext context, unsigned gpu, int limit, size_t value) {
    struct shortage shortage = {0};
    CUresult result;
    do
        result = try_limit(context, gpu, limit, value, &shortage);
    while (make_up_for(&shortage));
    return result;
}

static CUresult try_stack(struct place place, uint32_t bytes, struct shortage *shortage) {
    static pthread_mutex_t growing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&growing);
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    size_t now;
    CUresult result = CALL_CUDA(cuCtxGetLimit, &now, CU_LIMIT_STACK);
    if (result == CUDA_SUCCESS && bytes > now) /* Another thread may have grown it further. */
        result = try_limit(place.context, place.gpu, CU_LIMIT_STACK, bytes, shortage);
    exchange_capture_mode(mode);
    pthread_mutex_unlock(&growing);
    return result;
}

CUresult grow_stack(struct place place, uint32_t bytes) {
    size_t now;
    if (!bytes || CALL_CUDA(cuCtxGetLimit, &now, CU_LIMIT_STACK) != CUDA_SUCCESS || bytes <= now)
        return CUDA_SUCCESS;
    struct shortage shortage = {0};
    CUresult result;
    do
        result = try_stack(place, bytes, &shortage);
    while (make_up_for(&shortage));
    return result == CUDA_ERROR_OUT_OF_MEMORY ? result : CUDA_SUCCESS;
}
