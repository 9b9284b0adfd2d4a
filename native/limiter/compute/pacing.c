#include "compute/pacing.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "compute/turns.h"
#include "compute/work_queue.h"
#include "core/capture.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "core/slice.h"

/* Enough to keep the card busy while a thread oversleeps, and still little beside a turn. */
#define LEAD_NS (8 * MILLISECOND_NS)
#define QUEUED_NS (10 * MILLISECOND_NS)
/* Work on the card cannot be recalled, so this little is queued where a neighbour may go first. */
#define OUTRANKED_LEAD_NS (100 * MICROSECOND_NS)
/* How soon the end of work is noticed, and for how much longer late work keeps the card. */
#define WATCH_NS (200 * MICROSECOND_NS)
#define LATE_NS (2 * WATCH_NS)

atomic_bool times_work;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct work_queue *queues;
static _Atomic pid_t launcher;

/* In place of `pthread_mutex_trylock`, for which every program would have to load libpthread. */
static atomic_uint lockers;

static void take_lock(void) {
    lockers++;
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
    lockers--;
}

static void settle_at_exit(void);

static unsigned gpu_of(CUcontext context) {
    CUdevice device;
    CUcontext popped;
    unsigned gpu = NO_GPU;
    if (CALL_CUDA(cuCtxPushCurrent_v2, context) != CUDA_SUCCESS)
        return NO_GPU;
    if (CALL_CUDA(cuCtxGetDevice, &device) == CUDA_SUCCESS)
        slice_gpu_of_device(device, &gpu);
    CALL_CUDA(cuCtxPopCurrent_v2, &popped);
    return gpu;
}

/* Queues are used again and never freed, since a thread may sleep with one in hand. */
static struct work_queue *queue_of(CUcontext context) {
    struct work_queue *unused = NULL;
    for (struct work_queue *queue = queues; queue; queue = queue->next) {
        if (queue->context == context)
            return queue;
        unused = queue->context ? unused : queue;
    }
    /* Registered after the driver's own handlers, it runs before them. */
    if (!launcher) {
        launcher = getpid();
        atexit(settle_at_exit);
    }
    if (!unused && (unused = calloc(1, sizeof *unused))) {
        unused->next = queues;
        queues = unused;
    }
    if (unused) {
        unused->context = context;
        unused->owner = owning_context(context);
        unused->gpu = gpu_of(context);
    }
    return unused;
}

/* Tells the neighbours for how long the card is still needed. */
static void keep_card(struct work_queue *queue, bool has_work, int64_t now) {
    int64_t until = later(queue->finish, now);
    if (has_work)
        until += (until == now ? LATE_NS : 0) + turns_slack(queue->gpu, queue->lease, until, now);
    turns_keep(queue->gpu, &queue->lease, turns_grace(queue->gpu, until), now);
}

static struct backlog settle(struct work_queue *queue, int64_t now) {
    bool had_work = queue->pending_count;
    struct backlog backlog = queue_settle(queue, now);
    if (had_work)
        keep_card(queue, backlog.all_ns, now);
    return backlog;
}

/* Work that is still running has run until now. `exit` may have interrupted the lock's holder. */
static void settle_at_exit(void) {
    if (getpid() != launcher || lockers)
        return;
    take_lock();
    for (struct work_queue *queue = queues; queue; queue = queue->next) {
        if (!queue->pending_count)
            continue;
        queue_settle(queue, now_ns());
        int64_t now = now_ns();
        if (queue->pending_count) {
            const struct batch *oldest = queue->pending[0];
            turns_charge(queue->gpu, oldest->launched_at, now - oldest->launched_at, 0, now);
        }
        turns_keep(queue->gpu, &queue->lease, now, now);
    }
    drop_lock();
}

/* 0 if the card may be given more. */
static int64_t wait_for_room(const struct work_queue *queue, struct backlog backlog, int64_t now) {
    bool is_outranked = turns_is_outranked(queue->gpu);
    int64_t early_ns = queue->finish - now - (is_outranked ? OUTRANKED_LEAD_NS : LEAD_NS);
    bool is_full = backlog.queued_ns >= (is_outranked ? OUTRANKED_LEAD_NS : QUEUED_NS) ||
                   queue->pending_count == BATCHES;
    if (!backlog.all_ns || (early_ns <= 0 && !is_full))
        return 0;
    return is_outranked ? between(NO_SLEEP_NS, early_ns - WATCH_NS / 2, WATCH_NS)
                        : between(WATCH_NS, early_ns, LEAD_NS / 4);
}

static int64_t pause_for(struct work_queue *queue, struct backlog backlog, int64_t wait_ns,
                         int64_t now) {
    IN_CONTEXT(queue->context, (queue_pause(queue, now), 0));
    return backlog.all_ns ? earlier(wait_ns, WATCH_NS) : wait_ns;
}

/* 0 once the launch has been let in. */
static int64_t try_to_begin(struct work_queue *queue, CUstream stream, uint64_t kernel,
                            struct batch **batch) {
    int64_t now = now_ns();
    if (!turns_follow_page(queue->gpu, now))
        return 0;
    int64_t wait_ns = turns_give_way(queue->gpu, later(0, queue->finish - now), now);
    for (unsigned i = 0; wait_ns && i < queue->pending_count; i++)
        queue->pending[i]->was_overtaken = true;
    struct backlog backlog = settle(queue, now);
    if (wait_ns)
        return pause_for(queue, backlog, wait_ns, now);
    if ((wait_ns = wait_for_room(queue, backlog, now)))
        return wait_ns;
    struct permission permission = turns_ask(queue->gpu, backlog.all_ns, now);
    if (permission.wait_ns)
        return pause_for(queue, backlog, permission.wait_ns, now);
    *batch = queue_open(queue, stream, kernel, permission.company, now);
    keep_card(queue, true, now);
    return 0;
}

struct batch *pacing_begin(CUstream stream, uint64_t kernel) {
    CUcontext context;
    int capturing = 0;
    if (CALL_CUDA(cuStreamIsCapturing, stream, &capturing) != CUDA_SUCCESS || capturing ||
        context_of_stream(stream, &context) != CUDA_SUCCESS)
        return NULL;
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED), error_number = errno;
    struct batch *batch = NULL;
    for (int64_t wait_ns = 1; wait_ns;) {
        take_lock();
        struct work_queue *queue = queue_of(context);
        wait_ns = queue ? try_to_begin(queue, stream, kernel, &batch) : 0;
        if (!times_work)
            times_work = true;
        drop_lock();
        if (wait_ns > NO_SLEEP_NS)
            sleep_ns(wait_ns);
    }
    exchange_capture_mode(mode);
    errno = error_number;
    return batch;
}

void pacing_end(struct batch *batch) {
    take_lock();
    queue_close(batch);
    drop_lock();
}

int64_t pacing_pause(void) {
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    take_lock();
    for (struct work_queue *queue = queues; queue; queue = queue->next) {
        if (queue->pending_count) {
            settle(queue, now_ns());
            IN_CONTEXT(queue->context, (queue_pause(queue, now_ns()), 0));
        }
    }
    drop_lock();
    exchange_capture_mode(mode);
    return now_ns();
}

void pacing_settle(int64_t began, enum outcome outcome) {
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    take_lock();
    bool goes_on = takes_turns();
    for (struct work_queue *queue = queues; queue; queue = queue->next) {
        if (outcome == NOT_READY)
            queue->seen_busy_at = began;
        else if (outcome != LARGE_COPY && !queue->has_large_copy)
            queue_check_wait(queue, began, now_ns());
        /* The wait for a large copy is late for a good reason. */
        queue->has_large_copy =
            outcome == LARGE_COPY || (queue->has_large_copy && outcome != FINISHED);
        if (queue->pending_count && outcome != NOT_READY)
            settle(queue, now_ns());
        goes_on |= queue->pending_count > 0;
    }
    if (!goes_on)
        times_work = false;
    drop_lock();
    exchange_capture_mode(mode);
}

void pacing_forget(CUcontext context) {
    if (!launcher)
        return;
    pacing_settle(now_ns(), FINISHED);
    take_lock();
    for (struct work_queue *queue = queues; queue; queue = queue->next)
        if (context ? queue->owner == context : queue->owner != queue->context) {
            struct work_queue *next = queue->next;
            memset(queue, 0, sizeof *queue);
            queue->next = next;
        }
    drop_lock();
}
