/* Who has work on a card, and how far it has got.
 *
 * Nothing runs in the background: whoever looks works out what has happened since the last change.
 * A change is made in a copy and swapped in, so a process that is stopped or killed holds no lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MOST_RUNNERS 64u

/* One process on one card. */
struct runner {
    uint32_t slot, epoch;
    uint32_t mps_percent; /* 0 for a process with a context of its own */
    int64_t left_ns, ran_ns;
    int64_t started_at; /* when it got the card after being idle; 0 until then */
    int64_t drained_at;
};

struct timeline {
    int64_t now, checked_at;
    int64_t switching_ns, slice_left_ns;
    uint32_t count, current;
    struct runner runners[MOST_RUNNERS];
};

/* As of this moment. */
void timeline_read(unsigned gpu, struct timeline *timeline);

/* NULL if that process has no place in it. */
struct runner *timeline_runner(struct timeline *timeline, const struct runner *identity);

/* Lets `change` edit the timeline as of this moment, more than once if others get in first. One
 * thread of the process with this slot may call it at a time. */
void timeline_update(unsigned gpu, unsigned slot, void (*change)(struct timeline *, void *),
                     void *argument);

/* False if the card has no room for another busy process. */
bool timeline_add_work(struct timeline *timeline, const struct runner *identity, int64_t ns);
