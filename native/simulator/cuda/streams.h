#pragma once

#include "process.h"

/* Kernels, events and copies in a stream take time, and other work is done when its call returns.
 * Memory that a stream has freed stays in flight until the host synchronises. */
struct cuda_stream {
    CUcontext context; /* NULL for a default stream, which is the current context's */
    CUgreenCtx green;  /* that made it */
    int priority;
    CUgraph capture;
    bool is_non_blocking, captures_globally;
    unsigned spoilt_captures;       /* how many there had been when this one began */
    _Atomic int64_t ends[MAX_GPUS]; /* of its work on each device */
};

/* Replaces the names of the default streams by the streams. */
CUresult resolve_stream(CUstream *stream);
CUresult stream_context(CUstream stream, CUcontext *context);
/* Both of those, for a call that cannot be captured. */
CUresult context_unless_capturing(CUstream *stream, CUcontext *context);

/* Returns the place where that work ends. */
int64_t stream_submit(CUstream stream, CUcontext context, int64_t ns);
/* As a copy between the host and a device does. */
void await_blocking_streams(CUdevice device);

/* The caller holds the driver's lock. NULL stands for every stream. */
CUresult finish_frees(CUstream stream);

/* For a call that is not allowed during a global capture, which it then spoils. */
CUresult check_outside_captures(void);
