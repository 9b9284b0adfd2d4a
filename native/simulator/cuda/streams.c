#include "streams.h"

#include <stdlib.h>

#include "api.h"
#include "graphs.h"
#include "pools.h"

struct cuda_event {
    CUstream recorded_in;
};

static struct cuda_stream legacy_stream;
static __thread struct cuda_stream thread_stream;
static __thread int capture_mode;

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
    return CUDA_SUCCESS;
}

/* NULL stands for every stream. */
static CUresult finish(CUstream stream) {
    pools_synchronise(stream);
    graphs_synchronise();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    REQUIRE(stream > CU_STREAM_PER_THREAD);
    TRY(LOCKED(finish(stream)));
    free(stream);
    return CUDA_SUCCESS;
}

SAME_AS(cuStreamDestroy, cuStreamDestroy_v2);

CUresult cuStreamSynchronize(CUstream stream) {
    TRY(resolve_stream(&stream));
    return stream->capture ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : LOCKED(finish(stream));
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    CUdevice device;
    TRY(cuCtxGetDevice_v2(&device, context));
    return LOCKED(finish(NULL));
}

CUresult cuCtxSynchronize(void) {
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    TRY(resolve_stream(&stream));
    REQUIRE(context);
    return stream_context(stream, context);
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
    return stream == &legacy_stream ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
                                    : cuGraphCreate(&stream->capture, 0);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    TRY(resolve_stream(&stream));
    REQUIRE(stream->capture && graph);
    *graph = stream->capture;
    stream->capture = NULL;
    return CUDA_SUCCESS;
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

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(event && flags < 8);
    return (*event = calloc(1, sizeof **event)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    TRY(resolve_stream(&stream));
    REQUIRE(event);
    event->recorded_in = stream;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    REQUIRE(event);
    return event->recorded_in ? LOCKED(finish(event->recorded_in)) : check_initialised();
}

CUresult cuEventDestroy_v2(CUevent event) {
    REQUIRE(event);
    free(event);
    return CUDA_SUCCESS;
}
