/* The folder in which the slices on one card post their statuses. */
#pragma once

#include "compute/time_format.h"

struct neighbours {
    unsigned staying;     /* of the busy ones, those whose turn lasts longer than their work */
    unsigned busy, ahead; /* with work on the card; waiting, and served less than we */
    int64_t busy_until, out_of_turn_ns;
};

/* Statuses are read, never mapped: their authors can truncate them. */
struct neighbours read_statuses(const char *folder, const struct share_status *own, int64_t now);
