/* The work that one context has on the card, timed by events on the program's own streams.
 * Callers hold the lock in `pacing.c`. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

#define BATCHES 64u
#define BATCH_LAUNCHES 32u
#define ESTIMATES 2048u

/* Launches that follow each other in one stream. They are timed between two events, or else
 * charged what such kernels have taken before. */
struct batch {
    CUevent start, end;
    CUstream stream;
    const void *thread;
    bool is_open; /* its thread is in the driver */
    bool has_end, is_short;
    bool was_overtaken; /* by a neighbour that went first, whose time its events count too */
    unsigned launches, company;
    unsigned planned; /* the launches after which its end is recorded; 0 if it is not timed */
    uint16_t estimates[BATCH_LAUNCHES];
    int64_t launched_at, expected_ns, timed_before_ns, due;
    int64_t host_ns; /* that a single launch took its thread, between its events */
};

struct work_queue {
    struct work_queue *next;
    CUcontext context, owner;
    unsigned gpu;
    struct batch batches[BATCHES], *pending[BATCHES]; /* oldest first */
    unsigned pending_count;
    CUevent frontier; /* the latest end so far */
    int64_t timed_ns;
    int credit; /* short launches that have not been spent on events yet */
    unsigned timed_in_a_row;
    int64_t distrust_ns;      /* of short kernels' time, for which no launch goes untimed */
    bool wants_sample;        /* the last long batch was not filled, so the next is one launch */
    int64_t finish, lease;    /* when its work should be done; what it keeps the card until */
    int64_t short_ns;         /* of all short kernels so far */
    int64_t checked_short_ns; /* the same, at the last late wait */
    int64_t seen_busy_at;     /* by a query */
    bool has_large_copy;      /* that nothing has waited for yet */
    /* By how much waits for untimed work have run over, for each power of two. */
    struct lateness {
        int64_t ns, first_at_short_ns;
        unsigned count;
    } late[64];
    struct {
        uint64_t kernel;
        int64_t ns;
    } estimates[ESTIMATES];
};

/* Work that is far overdue is taken to be persistent or to wait for a later launch, and left out.
 */
struct backlog {
    int64_t all_ns, queued_ns; /* the second leaves out the oldest batch */
};

/* Charges what has finished, and returns what has not. */
struct backlog queue_settle(struct work_queue *queue, int64_t now);

/* Before this thread stops launching: ends the timed batches that it has not filled. */
void queue_pause(struct work_queue *queue, int64_t now);

/* After a wait for the device, which shows whether untimed work took as long as it should. */
void queue_check_wait(struct work_queue *queue, int64_t began, int64_t now);

/* NULL if the launch cannot be timed. Otherwise the batch is open until `queue_close`. */
struct batch *queue_open(struct work_queue *queue, CUstream stream, uint64_t kernel,
                         unsigned company, int64_t now);
void queue_close(struct batch *batch);
