#include "core/contexts.h"

#include <stdlib.h>

#include "core/objects.h"
#include "usage_format.h"

/* Zeroes are an unlocked mutex in glibc. */
struct primary primaries[MAX_GPUS];
static atomic_uint living[MAX_GPUS];

void contexts_forget(void) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++) {
        living[gpu] = 0;
        primaries[gpu] = (struct primary){.lock = PTHREAD_MUTEX_INITIALIZER};
    }
}

unsigned contexts_on(unsigned gpu) {
    return living[gpu];
}

unsigned context_count(void) {
    unsigned count = 0;
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        count += living[gpu];
    return count;
}

void count_contexts(unsigned gpu, int change) {
    living[gpu] += (unsigned)change;
}

CUresult context_of_green(CUcontext *context, CUgreenCtx handle) {
    CUresult result = CALL_CUDA(cuCtxFromGreenCtx, context, handle);
    if (result != CUDA_SUCCESS)
        return result;
    objects_lock();
    struct driver_object *green = object_find(GREEN_CONTEXT, (uintptr_t)handle), *alias = NULL;
    if (green && !object_find(GREEN_ALIAS, (uintptr_t)*context) &&
        (alias = malloc(sizeof *alias))) {
        *alias = (struct driver_object){
            .kind = GREEN_ALIAS, .key = (uintptr_t)*context, .gpu = green->gpu};
        object_link(alias);
    }
    objects_unlock();
    return result;
}

CUcontext owning_context(CUcontext context) {
    if (!objects_any(GREEN_ALIAS))
        return context;
    objects_lock();
    struct driver_object *alias = object_find(GREEN_ALIAS, (uintptr_t)context);
    CUcontext owner = alias ? primaries[alias->gpu].handle : context;
    objects_unlock();
    return owner;
}

CUresult context_of_stream(CUstream stream, CUcontext *context) {
    CUresult result = CALL_CUDA(cuStreamGetCtx, stream, context);
    CUgreenCtx green = NULL;
    if (result == CUDA_SUCCESS ||
        CALL_CUDA(cuStreamGetCtx_v2, stream, context, &green) != CUDA_SUCCESS)
        return result;
    return green ? context_of_green(context, green) : CUDA_SUCCESS;
}
