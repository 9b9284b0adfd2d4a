/* The folder in which the slices on one card post their statuses.
 *
 * A status says what its author is doing. What the author has a right to comes from the live page,
 * so one that lies keeps the others waiting no longer than one that is busy. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "clock.h"
#include "compute/time_format.h"
#include "core/live_format.h"

/* Neighbours may use this much of their time at once. It is more than any can save up. */
#define DEMAND_WINDOW_NS (500 * MILLISECOND_NS)
/* A longer gap between two looks was not spent in waiting. */
#define LONGEST_LOOK_NS (20 * MILLISECOND_NS)

/* What this process knows of one card's folder. */
struct card_statuses {
    char path[PATH_MAX];
    const struct live_gpu *live;
    const struct share_status *own;
    unsigned unlisted_wanting; /* of those that were busy or waiting at the last look */
    struct listed_slice {
        uint32_t id;
        int64_t wanted_at;   /* when it was last seen to be busy or waiting */
        int64_t first_at;    /* when it was last seen to go first; 0 if it has stopped */
        int64_t first_until; /* moves on by the time that it went first, at its weight */
    } listed[MOST_LISTED];
};

struct neighbours {
    unsigned staying;     /* of the busy ones, those whose turn lasts longer than their work */
    unsigned busy, ahead; /* with work on the card; waiting, and served less than we */
    int64_t busy_until, out_of_turn_ns;
    unsigned first_beside; /* those of our own rank that go first */
    int64_t first_until;   /* for how long those of a higher rank go first */
};

/* Of those that have at least this rank. They are read, never mapped: their authors can truncate
 * them. */
struct neighbours read_statuses(struct card_statuses *statuses, uint32_t least_rank, int64_t now);

/* The part of the card's time that is due to the neighbours that have lately wanted it. */
int64_t weight_of_neighbours(const struct card_statuses *statuses, int64_t own_weight, int64_t now);
