/* This process's contexts. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "core/driver.h"
#include "sizes.h"

struct primary {
    pthread_mutex_t lock; /* held across the driver's call, which may create or end it */
    CUcontext handle;     /* NULL while it is not charged */
    unsigned references;
};

/* By GPU. */
extern struct primary primaries[];

/* The context whose end frees what is allocated in this one: for a green one, the primary. */
CUcontext owning_context(CUcontext context);

/* Also remembers whose it is, for `owning_context`. */
CUresult context_of_green(CUcontext *context, CUgreenCtx handle);

/* Also for a green context's own streams, which CUDA 12.8's `cuStreamGetCtx` refuses. */
CUresult context_of_stream(CUstream stream, CUcontext *context);

/* How many this process has, on all GPUs. Green ones do not count. */
unsigned context_count(void);
unsigned contexts_on(unsigned gpu);
void count_contexts(unsigned gpu, int change);

/* A library and its kernels have one handle for all contexts. */
static inline uint64_t key_in_context(const void *handle, CUcontext context) {
    return (uintptr_t)handle ^ (uintptr_t)context * GOLDEN_RATIO;
}

/* Evaluates `call` with that context current. */
#define IN_CONTEXT(context, call)                                                                  \
    __extension__({                                                                                \
        CUcontext current_ = NULL;                                                                 \
        CALL_CUDA(cuCtxGetCurrent, &current_);                                                     \
        bool pushed_ = current_ != (context) && !CALL_CUDA(cuCtxPushCurrent_v2, context);          \
        CUresult called_ = (call);                                                                 \
        if (pushed_)                                                                               \
            CALL_CUDA(cuCtxPopCurrent_v2, &current_);                                              \
        called_;                                                                                   \
    })

void contexts_forget(void);
