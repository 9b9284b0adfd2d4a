/* Around a call in which the driver may take memory on the program's behalf.
 *
 * What is expected is reserved beforehand. The card's free memory, before and after, then shows
 * roughly what was taken. Neighbours change that figure too, so it is only a doubt: the slice
 * grants nothing that the doubt could cover until NVML has measured the process. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

/* Where such a call takes effect. */
struct place {
    CUcontext context; /* for a green one, the primary */
    unsigned gpu;
};

/* False without a current context on a GPU of the slice. The driver then has its own answer. */
bool find_current_place(struct place *place);

struct implicit_allocation {
    unsigned gpu;
    uint32_t expected_mib;
    bool is_unbounded; /* nothing says how much it may take */
    uint64_t free_before;
};

/* With the context current. False if there is no room. It may use most of the headroom. */
bool implicit_begin(struct implicit_allocation *call);

/* In its place, for a call that is never refused. */
void implicit_watch(struct implicit_allocation *call, unsigned gpu);

/* Keeps `kept_mib` as an estimate, which `release_estimate` gives back. Returns whether the call
 * may have taken more than that. */
bool implicit_end(const struct implicit_allocation *call, uint32_t kept_mib);

/* For a call that took effect in other contexts than the current one. All of it is in doubt. */
void implicit_end_blindly(const struct implicit_allocation *call, bool has_taken);

/* Like `implicit_end`. False if the slice then turns out to be over its limit, which it counts as a
 * refusal.
 */
bool implicit_end_and_check(const struct implicit_allocation *call, uint32_t kept_mib);
