#include "compute/work_queue.h"

#include <pthread.h>

#include "clock.h"
#include "compute/turns.h"
#include "core/driver.h"
#include "sizes.h"

#define UNKNOWN_KERNEL_NS MILLISECOND_NS
/* An event takes microseconds, so kernels this short get one pair for so many launches at most. */
#define SHORT_NS (125 * MICROSECOND_NS)
#define LAUNCHES_PER_PAIR 22
#define MOST_CREDIT 64
#define NOISE_NS (250 * MICROSECOND_NS)
#define SAMPLE_NOISE_NS (20 * MICROSECOND_NS)
/* A short kernel that runs long may do so untimed too. Every launch is then timed for this many
 * times the excess, and so for as long as such runs are more than a percent or two of the work. */
#define DISTRUST_FACTOR 64
#define LONGEST_DISTRUST_NS (10 * SECOND_NS)
#define ALL_ARE_TIMED 256u /* launches in a row */
/* A thread may just have lost the CPU, so only a very late wait counts, and only briefly. */
#define LATE_WAIT_NS (10 * MILLISECOND_NS)
/* How many long runs can have passed untimed before a sample finds one, at the very worst. */
#define MOST_MISSED_RUNS (6 * LAUNCHES_PER_PAIR)
#define OVERDUE_NS (250 * MILLISECOND_NS)

static bool has_event(const struct work_queue *queue, CUevent *event) {
    CUcontext popped;
    if (!*event && CALL_CUDA(cuCtxPushCurrent_v2, queue->context) == CUDA_SUCCESS) {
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
static int64_t new_time_in(struct work_queue *queue, struct batch *batch) {
    int64_t whole_ns = later(0, elapsed_ns(batch->start, batch->end));
    int64_t beyond_ns = queue->frontier ? elapsed_ns(queue->frontier, batch->end) : whole_ns;
    if (beyond_ns >= 0) {
        CUevent spare = queue->frontier;
        queue->frontier = batch->end;
        batch->end = spare;
    }
    int64_t uncovered_ns = whole_ns - (queue->timed_ns - batch->timed_before_ns);
    int64_t ns = between(0, later(beyond_ns, uncovered_ns), whole_ns);
    queue->timed_ns += ns;
    return ns;
}

/* A batch of several kernels cannot say which of them was off, so each is timed alone again. */
static void learn_from(struct work_queue *queue, const struct batch *batch, int64_t ns) {
    bool is_one_kernel = true;
    for (unsigned i = 1; i < batch->launches; i++)
        is_one_kernel &= batch->estimates[i] == batch->estimates[0];
    int64_t *estimate = &queue->estimates[batch->estimates[0]].ns;
    int64_t each_ns = later(1, ns / batch->launches);
    if (is_one_kernel)
        *estimate = !*estimate || each_ns > 2 * *estimate ? each_ns : (*estimate + each_ns) / 2;
    else if (ns > 2 * batch->expected_ns + NOISE_NS)
        for (unsigned i = 0; i < batch->launches; i++)
            queue->estimates[batch->estimates[i]].ns = 0;
}

static bool is_same_stream(const struct batch *batch, CUstream stream, const void *thread) {
    return batch->stream == stream && (stream != CU_STREAM_PER_THREAD || batch->thread == thread);
}

static bool is_last_in_its_stream(const struct work_queue *queue, unsigned index) {
    const struct batch *batch = queue->pending[index];
    for (unsigned i = index + 1; i < queue->pending_count; i++)
        if (is_same_stream(queue->pending[i], batch->stream, batch->thread))
            return false;
    return true;
}

static bool has_finished(const struct batch *batch, int64_t now) {
    return batch->has_end ? CALL_CUDA(cuEventQuery, batch->end) != CUDA_ERROR_NOT_READY
                          : batch->due <= now;
}

static struct lateness *lateness_of(struct work_queue *queue, int64_t ns) {
    return &queue->late[63 - __builtin_clzll((uint64_t)ns)];
}

/* A sample has found a long run, which explains the waits that were about as late. */
static void charge_missed_runs(struct work_queue *queue, int64_t excess_ns) {
    int64_t ns = 0;
    struct lateness *last = lateness_of(queue, excess_ns + excess_ns / 8);
    for (struct lateness *late = lateness_of(queue, excess_ns - excess_ns / 8); late <= last;
         late++) {
        ns += late->ns;
        *late = (struct lateness){0};
    }
    turns_charge_missed(queue->gpu, earlier(ns, MOST_MISSED_RUNS * excess_ns), now_ns());
}

static void check_short_batch(struct work_queue *queue, const struct batch *batch, int64_t ns) {
    int64_t excess_ns = ns - batch->host_ns - batch->expected_ns;
    int64_t noise_ns = batch->launches == 1 ? SAMPLE_NOISE_NS : NOISE_NS;
    bool may_miss =
        queue->timed_in_a_row < ALL_ARE_TIMED || (queue->distrust_ns && batch->planned == 1);
    if (!may_miss || excess_ns <= batch->expected_ns / 2 + noise_ns)
        return;
    queue->distrust_ns =
        between(queue->distrust_ns, DISTRUST_FACTOR * excess_ns, LONGEST_DISTRUST_NS);
    /* A longer batch can also hold a gap in which its thread had lost the CPU. */
    if (batch->planned == 1 && excess_ns > NOISE_NS)
        charge_missed_runs(queue, excess_ns);
}

static void charge(struct work_queue *queue, struct batch *batch) {
    int64_t ns = batch->has_end ? new_time_in(queue, batch) : batch->expected_ns;
    /* Whatever was expected, it had every other time slice. */
    if (batch->was_overtaken)
        ns = between((ns - TIME_SLICE_NS) / 2, batch->expected_ns, ns);
    if (batch->has_end && batch->is_short)
        check_short_batch(queue, batch, ns);
    if (batch->has_end)
        learn_from(queue, batch, ns);
    queue->wants_sample |= batch->planned && !batch->has_end;
    queue->timed_in_a_row =
        batch->has_end ? (unsigned)smaller(queue->timed_in_a_row + batch->launches, ALL_ARE_TIMED)
                       : 0;
    turns_charge(queue->gpu, batch->launched_at, ns, batch->company, now_ns());
    batch->launches = 0;
}

void queue_check_wait(struct work_queue *queue, int64_t began, int64_t now) {
    bool was_timed = queue->pending_count ? queue->pending[queue->pending_count - 1]->has_end
                                          : queue->timed_in_a_row > 0;
    int64_t late_ns = later(now - later(began, queue->finish), queue->seen_busy_at - queue->finish);
    queue->seen_busy_at = 0;
    if (was_timed || late_ns <= NOISE_NS || queue->short_ns == queue->checked_short_ns)
        return;
    queue->checked_short_ns = queue->short_ns;
    struct lateness *late = lateness_of(queue, late_ns);
    late->ns += late_ns;
    /* If it keeps happening, launches are timed until the next is due, ever more seldom. */
    bool is_a_pattern = ++late->count == 4 || late->count == 16 || late->count % 256 == 64;
    int64_t span_ns =
        is_a_pattern ? (queue->short_ns - late->first_at_short_ns) / (late->count - 1) : 0;
    late->first_at_short_ns = late->count == 1 ? queue->short_ns : late->first_at_short_ns;
    if (late_ns > LATE_WAIT_NS)
        queue->distrust_ns =
            later(queue->distrust_ns, between(LATE_WAIT_NS / 4, 2 * span_ns, 2 * late_ns));
}

/* Or else its launches have run dry, and an end that is recorded now would count the gap. */
static bool has_queued_work(const struct work_queue *queue, int64_t now) {
    bool is_running = queue->finish > now;
    for (unsigned i = 0; !is_running && i < queue->pending_count; i++)
        is_running = queue->pending[i]->has_end;
    return is_running;
}

void queue_pause(struct work_queue *queue, int64_t now) {
    for (unsigned i = 0; i < queue->pending_count; i++) {
        struct batch *batch = queue->pending[i];
        int capturing = 0;
        if (batch->planned && !batch->has_end && batch->thread == (const void *)pthread_self() &&
            has_queued_work(queue, now) && is_last_in_its_stream(queue, i) &&
            CALL_CUDA(cuStreamIsCapturing, batch->stream, &capturing) == CUDA_SUCCESS && !capturing)
            batch->has_end = CALL_CUDA(cuEventRecord, batch->end, batch->stream) == CUDA_SUCCESS;
    }
}

struct backlog queue_settle(struct work_queue *queue, int64_t now) {
    struct backlog backlog = {0, 0};
    unsigned kept = 0;
    for (unsigned i = 0; i < queue->pending_count; i++) {
        struct batch *batch = queue->pending[i];
        bool is_behind =
            kept && is_same_stream(queue->pending[kept - 1], batch->stream, batch->thread);
        if (!batch->is_open && !is_behind && has_finished(batch, now)) {
            charge(queue, batch);
            continue;
        }
        if (is_behind)
            batch->due =
                later(batch->due, later(queue->pending[kept - 1]->due, now) + batch->expected_ns);
        queue->pending[kept++] = batch;
        if (now - batch->launched_at < OVERDUE_NS + 4 * batch->expected_ns) {
            backlog.queued_ns += backlog.all_ns ? batch->expected_ns : 0;
            backlog.all_ns += batch->expected_ns;
        }
    }
    queue->pending_count = kept;
    queue->finish = earlier(queue->finish, now + backlog.all_ns);
    return backlog;
}

/* This thread's latest batch in the stream, if more launches can join it. */
static struct batch *unfinished_batch(struct work_queue *queue, CUstream stream) {
    for (unsigned i = queue->pending_count; i--;) {
        struct batch *batch = queue->pending[i];
        if (batch->stream == stream && batch->thread == (const void *)pthread_self())
            return !batch->has_end && batch->launches < BATCH_LAUNCHES ? batch : NULL;
    }
    return NULL;
}

static struct batch *begin_batch(struct work_queue *queue, CUstream stream, unsigned planned,
                                 int64_t now) {
    struct batch *batch = queue->batches;
    while (batch < queue->batches + BATCHES && batch->launches)
        batch++;
    if (batch == queue->batches + BATCHES ||
        (planned && (!has_event(queue, &batch->start) || !has_event(queue, &batch->end) ||
                     CALL_CUDA(cuEventRecord, batch->start, stream) != CUDA_SUCCESS)))
        return NULL;
    *batch = (struct batch){batch->start,
                            batch->end,
                            stream,
                            (const void *)pthread_self(),
                            .planned = planned,
                            .launched_at = now,
                            .timed_before_ns = queue->timed_ns};
    return queue->pending[queue->pending_count++] = batch;
}

/* While the card has a queue, a long batch times all of it. On an idle card that would count the
 * gaps too, so single launches are sampled, at uneven intervals. */
static struct batch *batch_for_short_kernel(struct work_queue *queue, CUstream stream,
                                            int64_t now) {
    struct batch *last = unfinished_batch(queue, stream);
    bool is_queued = has_queued_work(queue, now);
    queue->credit += queue->credit < MOST_CREDIT;
    if (last && last->planned && is_queued)
        return last;
    if (queue->distrust_ns)
        return begin_batch(queue, stream, is_queued && !queue->wants_sample ? BATCH_LAUNCHES : 1,
                           now);
    if (queue->credit < LAUNCHES_PER_PAIR)
        return last && !last->planned ? last : begin_batch(queue, stream, 0, now);
    queue->credit -= LAUNCHES_PER_PAIR + (int)((uint64_t)now * GOLDEN_RATIO >> 61);
    unsigned planned = is_queued && !queue->wants_sample ? BATCH_LAUNCHES : 1;
    queue->wants_sample = false;
    return begin_batch(queue, stream, planned, now);
}

struct batch *queue_open(struct work_queue *queue, CUstream stream, uint64_t kernel,
                         unsigned company, int64_t now) {
    uint16_t index = (uint16_t)((kernel * GOLDEN_RATIO >> 32) % ESTIMATES);
    if (queue->estimates[index].kernel != kernel) {
        queue->estimates[index].kernel = kernel;
        queue->estimates[index].ns = 0;
    }
    int64_t known_ns = queue->estimates[index].ns;
    bool is_short = known_ns && known_ns <= SHORT_NS;
    queue->short_ns += is_short * known_ns;
    queue->distrust_ns = later(0, queue->distrust_ns - is_short * known_ns);
    struct batch *batch =
        is_short ? batch_for_short_kernel(queue, stream, now) : begin_batch(queue, stream, 1, now);
    if (!batch)
        return NULL;
    batch->is_open = true;
    batch->is_short = is_short;
    batch->company = company;
    batch->estimates[batch->launches++] = index;
    batch->expected_ns += known_ns ?: UNKNOWN_KERNEL_NS;
    batch->due = queue->finish = later(queue->finish, now) + (known_ns ?: UNKNOWN_KERNEL_NS);
    return batch;
}

void queue_close(struct batch *batch) {
    if (batch->is_open && batch->launches == batch->planned)
        batch->has_end = CALL_CUDA(cuEventRecord, batch->end, batch->stream) == CUDA_SUCCESS;
    if (batch->planned == 1)
        batch->host_ns = now_ns() - batch->launched_at;
    batch->is_open = false;
}
