/* An event is a trifle of work in its stream, so it too must wait for the card. */
#include <stdlib.h>

#include "api.h"
#include "clock.h"
#include "streams.h"
#include "work.h"

#define EVENT_NS 100
#define TIMED_EVENT_NS 2500 /* as reported of a V100 */
#define DISABLE_TIMING 2u

struct cuda_event {
    CUcontext context;
    unsigned flags;
    bool is_captured;
    CUstream recorded_in;
    struct marker marker;
};

/* How many this process has recorded, for tests and benchmarks. */
EXPORT _Atomic uint64_t aliquot_simulated_timed_events;

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(event && flags < 8);
    if (!(*event = calloc(1, sizeof **event)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    **event = (struct cuda_event){.context = context, .flags = flags};
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    CUcontext context;
    TRY(resolve_stream(&stream));
    TRY(stream_context(stream, &context));
    if (!event || event->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    event->recorded_in = stream;
    if ((event->is_captured = stream->capture != NULL))
        return CUDA_SUCCESS;
    bool is_timed = !(event->flags & DISABLE_TIMING);
    aliquot_simulated_timed_events += is_timed;
    int64_t place = stream_submit(stream, context, is_timed ? TIMED_EVENT_NS : EVENT_NS);
    marker_set(&event->marker, context->device, place);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord_ptsz(CUevent event, CUstream stream) {
    return cuEventRecord(event, per_thread(stream));
}

static CUresult check_event(CUevent event) {
    TRY(check_initialised());
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    return event->is_captured ? CUDA_ERROR_CAPTURED_EVENT : check_outside_captures();
}

CUresult cuEventQuery(CUevent event) {
    TRY(check_event(event));
    bool is_done = work_has_reached(event->marker.device, event->marker.place);
    return is_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
    TRY(check_event(event));
    work_await(event->marker.device, event->marker.place);
    return event->recorded_in ? LOCKED(finish_frees(event->recorded_in)) : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    TRY(check_event(start));
    TRY(check_event(end));
    REQUIRE(milliseconds);
    if (!start->marker.place || !end->marker.place || (start->flags | end->flags) & DISABLE_TIMING)
        return CUDA_ERROR_INVALID_HANDLE;
    int64_t from = marker_reached_at(&start->marker), to = marker_reached_at(&end->marker);
    if (!from || !to)
        return CUDA_ERROR_NOT_READY;
    *milliseconds = (float)(to - from) / (float)MILLISECOND_NS;
    return CUDA_SUCCESS;
}
SAME_AS(cuEventElapsedTime_v2, cuEventElapsedTime);

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    CUcontext context;
    TRY(resolve_stream(&stream));
    TRY(stream_context(stream, &context));
    REQUIRE(event && flags <= 1);
    if (event->marker.device == context->device)
        stream->ends[context->device] = later(stream->ends[context->device], event->marker.place);
    else
        work_await(event->marker.device, event->marker.place);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent_ptsz(CUstream stream, CUevent event, unsigned flags) {
    return cuStreamWaitEvent(per_thread(stream), event, flags);
}

CUresult cuEventDestroy_v2(CUevent event) {
    REQUIRE(event);
    marker_clear(&event->marker);
    free(event);
    return CUDA_SUCCESS;
}
