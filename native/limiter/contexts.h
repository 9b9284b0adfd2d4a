#pragma once

#include <stdbool.h>

#include "driver.h"

/* The context whose end frees what is allocated in this one: for a green one, the primary. */
CUcontext owning_context(CUcontext context);

/* Also for a green context's own streams, which CUDA 12.8's `cuStreamGetCtx` refuses. */
CUresult context_of_stream(CUstream stream, CUcontext *context);

/* How many this process has, on all GPUs. Green ones do not count. */
unsigned context_count(void);
unsigned contexts_on(unsigned gpu);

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
