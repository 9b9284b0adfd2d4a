#pragma once

#include "process.h"

/* Work is done when its call returns, but memory that a stream has freed stays in flight until
 * the host synchronises. */
struct cuda_stream {
    CUcontext context; /* NULL for a default stream, which is the current context's */
    CUgraph capture;
};

/* Replaces the names of the default streams by the streams. */
CUresult resolve_stream(CUstream *stream);
CUresult stream_context(CUstream stream, CUcontext *context);
