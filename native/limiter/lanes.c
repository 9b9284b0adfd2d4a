#include "lanes.h"

#include <pthread.h>

#include "clock.h"
#include "driver.h"
#include "turns.h"

#define UNKNOWN_KERNEL_NS MILLISECOND_NS
/* Shorter kernels share their events, which would otherwise cost as much as they do. */
#define BATCH_NS (250 * MICROSECOND_NS)
#define OVERDUE_NS (250 * MILLISECOND_NS)
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

static bool has_event(const struct lane *lane, CUevent *event) {
    CUcontext popped;
    if (!*event && CALL_CUDA(cuCtxPushCurrent_v2, lane->context) == CUDA_SUCCESS) {
        if (CALL_CUDA(cuEventCreate, event, 0) != CUDA_SUCCESS)
            *event = NULL;
        CALL_CUDA(cuCtxPopCurrent_v2, &popped);
    }
    return *event != NULL;
}

/* Negative if `end` came first, or the driver does not say. */
static int64_t elapsed_ns(CUevent start, CUevent end) {
    float milliseconds;
    if (CALL_CUDA(cuEventElapsedTime, &milliseconds, start, end) != CUDA_SUCCESS)
        return -1;
    return (int64_t)((double)milliseconds * (double)MILLISECOND_NS);
}

/* Streams overlap, so only what no earlier batch has covered counts. */
static int64_t new_time_in(struct lane *lane, struct batch *batch) {
    int64_t whole_ns = later(0, elapsed_ns(batch->start, batch->end));
    int64_t beyond_ns = lane->frontier ? elapsed_ns(lane->frontier, batch->end) : whole_ns;
    if (beyond_ns >= 0) {
        CUevent spare = lane->frontier;
        lane->frontier = batch->end;
        batch->end = spare;
    }
    int64_t uncovered_ns = whole_ns - (lane->timed_ns - batch->timed_before_ns);
    int64_t ns = between(0, later(beyond_ns, uncovered_ns), whole_ns);
    lane->timed_ns += ns;
    return ns;
}

/* A batch of several kernels cannot say which of them was off, so each is timed alone again. */
static void learn_from(struct lane *lane, const struct batch *batch, int64_t ns) {
    bool is_one_kernel = true;
    for (unsigned i = 1; i < batch->launches; i++)
        is_one_kernel &= batch->estimates[i] == batch->estimates[0];
    int64_t *estimate = &lane->estimates[batch->estimates[0]].ns;
    int64_t each_ns = later(1, ns / batch->launches);
    if (is_one_kernel)
        *estimate = !*estimate || each_ns > 2 * *estimate ? each_ns : (*estimate + each_ns) / 2;
    else if (ns > 2 * batch->expected_ns + BATCH_NS)
        for (unsigned i = 0; i < batch->launches; i++)
            lane->estimates[batch->estimates[i]].ns = 0;
}

static bool is_same_stream(const struct batch *batch, CUstream stream, const void *thread) {
    return batch->stream == stream && (stream != CU_STREAM_PER_THREAD || batch->thread == thread);
}

struct backlog lane_settle(struct lane *lane, int64_t now) {
    struct backlog backlog = {0, 0};
    unsigned kept = 0;
    for (unsigned i = 0; i < lane->pending_count; i++) {
        struct batch *batch = lane->pending[i];
        bool is_behind =
            kept && is_same_stream(lane->pending[kept - 1], batch->stream, batch->thread);
        if (!batch->is_open && !is_behind &&
            CALL_CUDA(cuEventQuery, batch->end) != CUDA_ERROR_NOT_READY) {
            int64_t ns = new_time_in(lane, batch);
            learn_from(lane, batch, ns);
            turns_charge(lane->gpu, batch->launched_at, ns, batch->company, now_ns());
            batch->launches = 0;
            continue;
        }
        lane->pending[kept++] = batch;
        if (now - batch->launched_at < OVERDUE_NS + 4 * batch->expected_ns) {
            backlog.queued_ns += backlog.all_ns ? batch->expected_ns : 0;
            backlog.all_ns += batch->expected_ns;
        }
    }
    lane->pending_count = kept;
    lane->finish = earlier(lane->finish, now + backlog.all_ns);
    return backlog;
}

static struct batch *batch_to_join(struct lane *lane, CUstream stream, int64_t known_ns) {
    struct batch *last = lane->pending_count ? lane->pending[lane->pending_count - 1] : NULL;
    bool is_ours = last && last->stream == stream && last->thread == (const void *)pthread_self();
    bool has_room = is_ours && known_ns && last->launches < BATCH_LAUNCHES;
    return has_room && last->expected_ns + known_ns <= BATCH_NS ? last : NULL;
}

static struct batch *begin_batch(struct lane *lane, CUstream stream, int64_t now) {
    struct batch *batch = lane->batches;
    while (batch < lane->batches + BATCHES && batch->launches)
        batch++;
    if (batch == lane->batches + BATCHES || !has_event(lane, &batch->start) ||
        !has_event(lane, &batch->end) ||
        CALL_CUDA(cuEventRecord, batch->start, stream) != CUDA_SUCCESS)
        return NULL;
    *batch = (struct batch){batch->start,
                            batch->end,
                            stream,
                            (const void *)pthread_self(),
                            .launched_at = now,
                            .timed_before_ns = lane->timed_ns};
    return lane->pending[lane->pending_count++] = batch;
}

struct batch *lane_open(struct lane *lane, CUstream stream, uint64_t kernel, unsigned company,
                        int64_t now) {
    uint16_t index = (uint16_t)((kernel * GOLDEN_RATIO >> 32) % ESTIMATES);
    if (lane->estimates[index].kernel != kernel) {
        lane->estimates[index].kernel = kernel;
        lane->estimates[index].ns = 0;
    }
    int64_t known_ns = lane->estimates[index].ns;
    struct batch *batch = batch_to_join(lane, stream, known_ns) ?: begin_batch(lane, stream, now);
    if (!batch)
        return NULL;
    batch->is_open = true;
    batch->company = company;
    batch->estimates[batch->launches++] = index;
    batch->expected_ns += known_ns ?: UNKNOWN_KERNEL_NS;
    lane->finish = later(lane->finish, now) + (known_ns ?: UNKNOWN_KERNEL_NS);
    return batch;
}

void lane_close(struct batch *batch) {
    if (batch->is_open)
        CALL_CUDA(cuEventRecord, batch->end, batch->stream);
    batch->is_open = false;
}
