#include "streams.h"

#include <stdlib.h>

#include "api.h"
#include "clock.h"
#include "graphs.h"
#include "pools.h"
#include "work.h"

#define NON_BLOCKING 1u
#define CAPTURE_GLOBAL 0

static struct cuda_stream legacy_stream;
static __thread struct cuda_stream thread_stream;
static __thread int capture_mode;
static atomic_uint global_captures, spoilt_captures;
static _Atomic int64_t blocking_ends[MAX_GPUS];

/* The legacy stream waits for all blocking ones, and they for it. */
static int64_t end_of(CUstream stream, CUdevice device) {
    if (stream == &legacy_stream)
        return later(stream->ends[device], blocking_ends[device]);
    return later(stream->ends[device], stream->is_non_blocking ? 0 : legacy_stream.ends[device]);
}

int64_t stream_submit(CUstream stream, CUcontext context, int64_t ns) {
    CUdevice device = context->device;
    int64_t end = stream->ends[device] = work_submit(device, end_of(stream, device), ns);
    if (!stream->is_non_blocking)
        blocking_ends[device] = later(blocking_ends[device], end);
    return end;
}

void await_blocking_streams(CUdevice device) {
    work_await(device, blocking_ends[device]);
}

CUresult check_outside_captures(void) {
    if (!global_captures || capture_mode != CAPTURE_GLOBAL)
        return CUDA_SUCCESS;
    spoilt_captures++;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult stream_context(CUstream stream, CUcontext *context) {
    *context = stream->context;
    return *context ? check_initialised() : current_context(context);
}

CUresult resolve_stream(CUstream *stream) {
    if (!*stream || *stream == CU_STREAM_LEGACY || *stream == CU_STREAM_PER_THREAD)
        *stream = *stream == CU_STREAM_PER_THREAD ? &thread_stream : &legacy_stream;
    CUcontext context;
    return stream_context(*stream, &context);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(stream && flags <= 1);
    if (!(*stream = calloc(1, sizeof **stream)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*stream)->context = context;
    (*stream)->is_non_blocking = flags & NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    TRY(cuStreamCreate(stream, flags));
    (*stream)->priority = (int)between(GREATEST_PRIORITY, priority, 0);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int priority) {
    CUcontext context;
    TRY(cuCtxFromGreenCtx(&context, green));
    REQUIRE(flags == NON_BLOCKING);
    TRY(cuCtxPushCurrent_v2(context));
    CUresult result = cuStreamCreateWithPriority(stream, flags, priority);
    if (result == CUDA_SUCCESS)
        (*stream)->green = green;
    cuCtxPopCurrent_v2(NULL);
    return result;
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    TRY(resolve_stream(&stream));
    REQUIRE(priority);
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) {
    TRY(resolve_stream(&stream));
    REQUIRE(flags);
    *flags = stream->is_non_blocking;
    return CUDA_SUCCESS;
}

CUresult finish_frees(CUstream stream) {
    pools_synchronise(stream);
    graphs_synchronise();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    REQUIRE(stream > CU_STREAM_PER_THREAD);
    TRY(LOCKED(finish_frees(stream)));
    free(stream);
    return CUDA_SUCCESS;
}

SAME_AS(cuStreamDestroy, cuStreamDestroy_v2);

CUresult context_unless_capturing(CUstream *stream, CUcontext *context) {
    TRY(resolve_stream(stream));
    return (*stream)->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                              : stream_context(*stream, context);
}

CUresult cuStreamSynchronize(CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    work_await(context->device, end_of(stream, context->device));
    return LOCKED(finish_frees(stream));
}

CUresult cuStreamQuery(CUstream stream) {
    CUcontext context;
    TRY(context_unless_capturing(&stream, &context));
    bool is_done = work_has_reached(context->device, end_of(stream, context->device));
    return is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery_ptsz(CUstream stream) {
    return cuStreamQuery(per_thread(stream));
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    CUdevice device;
    TRY(cuCtxGetDevice_v2(&device, context));
    work_await_all(device);
    return LOCKED(finish_frees(NULL));
}

CUresult cuCtxSynchronize(void) {
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
    TRY(resolve_stream(&stream));
    REQUIRE(context);
    if (green)
        *green = stream->green;
    return stream_context(stream, context);
}
SAME_AS(cuStreamGetCtx_v2_ptsz, cuStreamGetCtx_v2);

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    CUgreenCtx green;
    TRY(cuStreamGetCtx_v2(stream, context, &green));
    *context = green ?: *context;
    return green && cuda_version() < 13000 ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

/* The caller waits in the place of the driver's own thread. */
CUresult cuStreamAddCallback(CUstream stream, void (*callback)(CUstream, CUresult, void *),
                             void *argument, unsigned flags) {
    REQUIRE(callback && !flags);
    TRY(cuStreamSynchronize(stream));
    callback(stream, CUDA_SUCCESS, argument);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
    REQUIRE(function);
    TRY(cuStreamSynchronize(stream));
    function(argument);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, int *status) {
    TRY(resolve_stream(&stream));
    REQUIRE(status);
    *status = stream->capture != NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
    TRY(resolve_stream(&stream));
    REQUIRE(!stream->capture && mode >= 0 && mode <= CU_CAPTURE_RELAXED);
    if (stream == &legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    TRY(cuGraphCreate(&stream->capture, 0));
    global_captures += stream->captures_globally = mode == CAPTURE_GLOBAL;
    stream->spoilt_captures = spoilt_captures;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    TRY(resolve_stream(&stream));
    REQUIRE(stream->capture && graph);
    *graph = stream->capture;
    stream->capture = NULL;
    global_captures -= stream->captures_globally;
    if (!stream->captures_globally || stream->spoilt_captures == spoilt_captures)
        return CUDA_SUCCESS;
    cuGraphDestroy(*graph);
    *graph = NULL;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuThreadExchangeStreamCaptureMode(int *mode) {
    REQUIRE(mode && *mode >= 0 && *mode <= CU_CAPTURE_RELAXED);
    int previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize_ptsz(CUstream stream) {
    return cuStreamSynchronize(per_thread(stream));
}

SAME_AS(cuStreamGetCtx_ptsz, cuStreamGetCtx);

CUresult cuStreamIsCapturing_ptsz(CUstream stream, int *status) {
    return cuStreamIsCapturing(per_thread(stream), status);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, int mode) {
    return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
    return cuStreamEndCapture(per_thread(stream), graph);
}
