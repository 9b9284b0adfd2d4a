#include "pacing.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "capture.h"
#include "clock.h"
#include "contexts.h"
#include "driver.h"
#include "lanes.h"
#include "slice.h"
#include "turns.h"

/* Enough to keep the card busy while a thread oversleeps, and still little beside a turn. */
#define LEAD_NS (8 * MILLISECOND_NS)
#define QUEUED_NS (10 * MILLISECOND_NS)
/* How soon the end of work is noticed, and for how much longer late work keeps the card. */
#define WATCH_NS (200 * MICROSECOND_NS)
#define LATE_NS (2 * WATCH_NS)

atomic_bool paces_launches;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct lane *lanes;
static pid_t launcher;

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

/* Lanes are used again and never freed, since a thread may sleep with one in hand. */
static struct lane *lane_of(CUcontext context) {
    struct lane *unused = NULL;
    for (struct lane *lane = lanes; lane; lane = lane->next) {
        if (lane->context == context)
            return lane;
        unused = lane->context ? unused : lane;
    }
    /* Registered after the driver's own handlers, it runs before them. */
    if (!launcher) {
        launcher = getpid();
        atexit(settle_at_exit);
    }
    if (!unused && (unused = calloc(1, sizeof *unused))) {
        unused->next = lanes;
        lanes = unused;
    }
    if (unused) {
        unused->context = context;
        unused->owner = owning_context(context);
        unused->gpu = gpu_of(context);
    }
    return unused;
}

/* Tells the neighbours for how long the card is still needed. */
static void keep_card(struct lane *lane, bool has_work, int64_t now) {
    int64_t until = later(lane->finish, now);
    if (has_work)
        until += (until == now ? LATE_NS : 0) + turns_slack(lane->gpu, lane->claim, now);
    turns_keep(lane->gpu, &lane->claim, turns_grace(lane->gpu, until), now);
}

static struct backlog settle(struct lane *lane, int64_t now) {
    bool had_work = lane->pending_count;
    struct backlog backlog = lane_settle(lane, now);
    if (had_work)
        keep_card(lane, backlog.all_ns, now);
    return backlog;
}

/* Work that is still running has run until now. `exit` may have interrupted the lock's holder. */
static void settle_at_exit(void) {
    if (getpid() != launcher || lockers)
        return;
    take_lock();
    for (struct lane *lane = lanes; lane; lane = lane->next) {
        if (!lane->pending_count)
            continue;
        lane_settle(lane, now_ns());
        int64_t now = now_ns();
        if (lane->pending_count) {
            const struct batch *oldest = lane->pending[0];
            turns_charge(lane->gpu, oldest->launched_at, now - oldest->launched_at, 0, now);
        }
        turns_keep(lane->gpu, &lane->claim, now, now);
    }
    drop_lock();
}

/* 0 once the launch has been let in. */
static int64_t try_to_begin(struct lane *lane, CUstream stream, uint64_t kernel,
                            struct batch **batch) {
    int64_t now = now_ns();
    struct backlog backlog = settle(lane, now);
    int64_t early_ns = lane->finish - now - LEAD_NS;
    if (backlog.all_ns &&
        (early_ns > 0 || backlog.queued_ns >= QUEUED_NS || lane->pending_count == BATCHES))
        return between(WATCH_NS, early_ns, LEAD_NS / 4);
    struct permission permission = turns_ask(lane->gpu, backlog.all_ns, now);
    if (permission.wait_ns) {
        IN_CONTEXT(lane->context, (lane_pause(lane, now), 0));
        return backlog.all_ns ? earlier(permission.wait_ns, WATCH_NS) : permission.wait_ns;
    }
    *batch = lane_open(lane, stream, kernel, permission.company, now);
    keep_card(lane, true, now);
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
        struct lane *lane = lane_of(context);
        wait_ns = lane && has_share(lane->gpu) ? try_to_begin(lane, stream, kernel, &batch) : 0;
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
    lane_close(batch);
    drop_lock();
}

int64_t pacing_pause(void) {
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    take_lock();
    for (struct lane *lane = lanes; lane; lane = lane->next) {
        if (lane->pending_count) {
            settle(lane, now_ns());
            IN_CONTEXT(lane->context, (lane_pause(lane, now_ns()), 0));
        }
    }
    drop_lock();
    exchange_capture_mode(mode);
    return now_ns();
}

void pacing_settle(int64_t began, enum outcome outcome) {
    if (!paces_launches)
        return;
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    take_lock();
    for (struct lane *lane = lanes; lane; lane = lane->next) {
        if (outcome == NOT_READY)
            lane->seen_busy_at = began;
        else if (outcome != LARGE_COPY && !lane->has_large_copy)
            lane_check_wait(lane, began, now_ns());
        /* The wait for a large copy is late for a good reason. */
        lane->has_large_copy =
            outcome == LARGE_COPY || (lane->has_large_copy && outcome != FINISHED);
        if (lane->pending_count && outcome != NOT_READY)
            settle(lane, now_ns());
    }
    drop_lock();
    exchange_capture_mode(mode);
}

void pacing_forget(CUcontext context) {
    if (!paces_launches)
        return;
    pacing_settle(now_ns(), FINISHED);
    take_lock();
    for (struct lane *lane = lanes; lane; lane = lane->next)
        if (context ? lane->owner == context : lane->owner != lane->context) {
            struct lane *next = lane->next;
            memset(lane, 0, sizeof *lane);
            lane->next = next;
        }
    drop_lock();
}
