#include "timeline.h"

#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "machine.h"

#define TIME_SLICE_NS (2 * MILLISECOND_NS)
#define CONTEXT_SWITCH_NS (25 * MICROSECOND_NS)
#define LIVENESS_CHECK_NS (20 * MILLISECOND_NS)

/* The clients of MPS are one context to the card. */
static bool share_a_context(const struct runner *one, const struct runner *other) {
    return one == other || (one->mps_percent && other->mps_percent);
}

/* The next context with work after the current one, which comes last. NULL if there is none. */
static struct runner *next_in_line(struct timeline *line) {
    struct runner *current = &line->runners[line->current], *same = NULL;
    for (unsigned step = 1; step <= line->count; step++) {
        struct runner *runner = &line->runners[(line->current + step) % line->count];
        if (runner->left_ns && !share_a_context(runner, current))
            return runner;
        same = runner->left_ns ? runner : same;
    }
    return same;
}

/* Clients of MPS run side by side, each on at most its percentage of the card. */
static int64_t speed_percent(const struct runner *runner, unsigned together) {
    return runner->mps_percent ? later(1, earlier(runner->mps_percent, 100 / together)) : 100;
}

/* Until `limit_ns` is over or one of its runners has finished. Returns how long that was. */
static int64_t run_current_context(struct timeline *line, int64_t limit_ns) {
    struct runner *running[MOST_RUNNERS];
    unsigned count = 0;
    for (unsigned i = 0; i < line->count; i++)
        if (line->runners[i].left_ns &&
            share_a_context(&line->runners[i], &line->runners[line->current]))
            running[count++] = &line->runners[i];
    int64_t ns = count ? limit_ns : 0;
    for (unsigned i = 0; i < count; i++) {
        int64_t speed = speed_percent(running[i], count);
        ns = earlier(ns, (running[i]->left_ns * 100 + speed - 1) / speed);
    }
    for (unsigned i = 0; i < count; i++) {
        int64_t done_ns = earlier(running[i]->left_ns, ns * speed_percent(running[i], count) / 100);
        running[i]->started_at = running[i]->started_at ?: line->now;
        running[i]->left_ns -= done_ns;
        running[i]->ran_ns += done_ns;
        running[i]->drained_at = line->now + ns;
    }
    return ns;
}

static void advance(struct timeline *line, int64_t until) {
    while (line->now < until && line->count) {
        int64_t ns = earlier(line->switching_ns, until - line->now);
        line->switching_ns -= ns;
        if (!ns) {
            ns = run_current_context(line, earlier(line->slice_left_ns, until - line->now));
            line->slice_left_ns -= ns;
        }
        line->now += ns;
        if (ns)
            continue;
        struct runner *next = next_in_line(line);
        if (!next)
            break;
        line->switching_ns =
            share_a_context(next, &line->runners[line->current]) ? 0 : CONTEXT_SWITCH_NS;
        line->current = (uint32_t)(next - line->runners);
        line->slice_left_ns = TIME_SLICE_NS;
    }
    line->now = later(line->now, until);
}

static size_t bytes_in_use(uint32_t count) {
    return offsetof(struct timeline, runners) +
           smaller(count, MOST_RUNNERS) * sizeof(struct runner);
}

/* A head has a serial number in its high half, and in the low one a slot and which of its copies.
 */
static uint64_t copy_out(unsigned gpu, struct timeline *line) {
    struct machine_state *state = machine_open()->state;
    for (;;) {
        uint64_t head = state->timeline_heads[gpu];
        const struct timeline *shared = &state->timelines[(head >> 1) % USAGE_SLOTS][gpu][head & 1];
        memcpy(line, shared, bytes_in_use(shared->count));
        atomic_thread_fence(memory_order_acquire);
        if (!head)
            memset(line, 0, bytes_in_use(0));
        if (state->timeline_heads[gpu] == head)
            return head;
    }
}

/* The driver drops the work of a process that has ended. */
static void drop_the_dead(struct timeline *line) {
    const struct slots *slots = &machine_open()->ledger.slots;
    int fd = slots_reopen(slots);
    for (struct runner *runner = line->runners; runner < line->runners + line->count; runner++) {
        uint32_t epoch = slots->file->slots[runner->slot].accounts[0].stamp & STAMP_EPOCH;
        if (runner->left_ns && (epoch != runner->epoch || !slot_is_alive(fd, runner->slot)))
            runner->left_ns = 0;
    }
    close(fd);
    line->checked_at = line->now;
}

static uint64_t catch_up(unsigned gpu, struct timeline *line) {
    uint64_t head = copy_out(gpu, line);
    advance(line, now_ns());
    if (line->count > 1 && line->now - line->checked_at > LIVENESS_CHECK_NS)
        drop_the_dead(line);
    return head;
}

void timeline_read(unsigned gpu, struct timeline *line) {
    catch_up(gpu, line);
}

void timeline_update(unsigned gpu, unsigned slot, void (*change)(struct timeline *, void *),
                     void *argument) {
    struct machine_state *state = machine_open()->state;
    struct timeline line;
    uint64_t head, next;
    do {
        head = catch_up(gpu, &line);
        change(&line, argument);
        uint64_t spare = (uint32_t)head == 2 * slot;
        memcpy(&state->timelines[slot][gpu][spare], &line, bytes_in_use(line.count));
        next = ((head >> 32) + 1) << 32 | 2 * slot | spare;
    } while (!atomic_compare_exchange_strong(&state->timeline_heads[gpu], &head, next));
}

struct runner *timeline_runner(struct timeline *line, const struct runner *identity) {
    for (struct runner *runner = line->runners; runner < line->runners + line->count; runner++)
        if (runner->slot == identity->slot && runner->epoch == identity->epoch)
            return runner;
    return NULL;
}

/* That of the slot's last process, a new one, or that of whoever has been idle for longest. */
static struct runner *find_place(struct timeline *line, unsigned slot) {
    struct runner *idlest = NULL;
    for (struct runner *runner = line->runners; runner < line->runners + line->count; runner++) {
        if (runner->slot == slot)
            return runner;
        if (!runner->left_ns && (!idlest || runner->drained_at < idlest->drained_at))
            idlest = runner;
    }
    return line->count < MOST_RUNNERS ? &line->runners[line->count++] : idlest;
}

bool timeline_add_work(struct timeline *line, const struct runner *identity, int64_t ns) {
    struct runner *runner = timeline_runner(line, identity);
    if (!runner && (runner = find_place(line, identity->slot)))
        *runner = *identity;
    if (!runner)
        return false;
    runner->started_at = runner->left_ns ? runner->started_at : 0;
    runner->left_ns += ns;
    return true;
}
