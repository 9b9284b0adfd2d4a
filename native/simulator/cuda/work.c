#include "work.h"

#include <pthread.h>

#include "clock.h"
#include "timeline.h"

/* A process's kernels run one after another, whatever their streams, but for one so long that it
 * is taken to be persistent. */
#define PERSISTENT_NS SECOND_NS
/* A launch blocks while this many are waiting. */
#define QUEUE_DEPTH 1024u
/* Like the real driver, a wait ends by spinning, since a sleep overshoots. */
#define SPIN_NS (2 * MILLISECOND_NS)
#define LONGEST_SLEEP_NS (10 * MILLISECOND_NS)

static pthread_mutex_t work_lock = PTHREAD_MUTEX_INITIALIZER;

static struct queue {
    _Atomic int64_t clock, end;
    int64_t read_at, end_of_ordinary;
    struct marker *markers; /* not yet reached */
    int64_t ends[QUEUE_DEPTH];
    unsigned submitted;
} queues[MAX_GPUS];

/* Between two readings the clock is taken to have run evenly. */
static void take_reading(struct queue *queue, const struct runner *runner, int64_t now) {
    int64_t from = later(queue->read_at, runner ? runner->started_at : 0), before = queue->clock;
    int64_t to = runner && !runner->left_ns ? later(runner->drained_at, from) : now;
    queue->clock = later(before, queue->end - (runner ? runner->left_ns : 0));
    queue->read_at = now;
    for (struct marker **link = &queue->markers, *marker; (marker = *link);) {
        if (marker->place > queue->clock) {
            link = &marker->next;
            continue;
        }
        double part = (double)(marker->place - before) / (double)(queue->clock - before);
        marker->reached_at = from + (int64_t)(part * (double)(to - from));
        *link = marker->next;
    }
}

struct submission {
    struct queue *queue;
    struct runner identity, before;
    bool was_known, has_room;
    int64_t after, ns, now, end;
};

static void add_to(struct timeline *line, void *argument) {
    struct submission *work = argument;
    const struct runner *runner = timeline_runner(line, &work->identity);
    work->was_known = runner != NULL;
    work->before = runner ? *runner : work->identity;
    work->now = line->now;
    work->end = later(work->after, work->queue->end - work->before.left_ns) + work->ns;
    work->has_room =
        timeline_add_work(line, &work->identity, later(0, work->end - work->queue->end));
}

int64_t work_submit(CUdevice device, int64_t after, int64_t ns) {
    struct queue *queue = &queues[device];
    pthread_mutex_lock(&work_lock);
    int64_t oldest = queue->ends[queue->submitted % QUEUE_DEPTH];
    pthread_mutex_unlock(&work_lock);
    work_await(device, oldest);

    pthread_mutex_lock(&work_lock);
    struct submission work = {queue, own_runner(), .after = later(after, queue->end_of_ordinary),
                              .ns = ns};
    for (; timeline_update(card_of(device)->number, work.identity.slot, add_to, &work),
           !work.has_room;)
        sleep_ns(MILLISECOND_NS);
    take_reading(queue, work.was_known ? &work.before : NULL, work.now);
    queue->end = later(queue->end, work.end);
    /* What waits behind a persistent kernel holds up nothing else either. */
    if (ns < PERSISTENT_NS &&
        after - later(queue->end_of_ordinary, queue->clock) < PERSISTENT_NS / 2)
        queue->ends[queue->submitted++ % QUEUE_DEPTH] = queue->end_of_ordinary = work.end;
    pthread_mutex_unlock(&work_lock);
    return work.end;
}

static void look_at(struct timeline *line, void *argument) {
    struct submission *look = argument;
    const struct runner *runner = timeline_runner(line, &look->identity);
    look->was_known = runner != NULL;
    look->before = runner ? *runner : look->identity;
    look->now = line->now;
}

bool work_has_reached(CUdevice device, int64_t place) {
    struct queue *queue = &queues[device];
    if (place <= queue->clock)
        return true;
    pthread_mutex_lock(&work_lock);
    struct submission look = {.identity = own_runner()};
    timeline_update(card_of(device)->number, look.identity.slot, look_at, &look);
    take_reading(queue, look.was_known ? &look.before : NULL, look.now);
    pthread_mutex_unlock(&work_lock);
    return place <= queue->clock;
}

void work_await(CUdevice device, int64_t place) {
    for (int64_t last = -1; !work_has_reached(device, place); last = queues[device].clock) {
        int64_t left_ns = place - queues[device].clock;
        if (left_ns > SPIN_NS || queues[device].clock == last)
            sleep_ns(between(1, left_ns - SPIN_NS, LONGEST_SLEEP_NS));
    }
}

void work_await_all(CUdevice device) {
    work_await(device, queues[device].end);
}

bool work_is_done(void) {
    for (CUdevice device = 0; device < (CUdevice)MAX_GPUS; device++)
        if (!work_has_reached(device, queues[device].end))
            return false;
    return true;
}

static void unlink_marker(struct marker *marker) {
    for (struct marker **link = &queues[marker->device].markers; *link; link = &(*link)->next)
        if (*link == marker) {
            *link = marker->next;
            return;
        }
}

void marker_set(struct marker *marker, CUdevice device, int64_t place) {
    struct queue *queue = &queues[device];
    pthread_mutex_lock(&work_lock);
    if (marker->place && !marker->reached_at)
        unlink_marker(marker);
    *marker =
        (struct marker){queue->markers, device, place, place > queue->clock ? 0 : queue->read_at};
    queue->markers = marker->reached_at ? queue->markers : marker;
    pthread_mutex_unlock(&work_lock);
}

void marker_clear(struct marker *marker) {
    pthread_mutex_lock(&work_lock);
    unlink_marker(marker);
    pthread_mutex_unlock(&work_lock);
}

int64_t marker_reached_at(struct marker *marker) {
    if (!work_has_reached(marker->device, marker->place))
        return 0;
    pthread_mutex_lock(&work_lock);
    int64_t reached_at = marker->reached_at;
    pthread_mutex_unlock(&work_lock);
    return reached_at;
}
