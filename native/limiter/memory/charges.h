/* This process's account with its slice. Only for a GPU that it has entered. */
#pragma once

#include <stdbool.h>

#include "ledger.h"
#include "sizes.h"
#include "usage_format.h"

/* Takes no lock and makes no system call, and so may refuse although there is room. */
bool try_reserve(unsigned gpu, uint32_t mib);

/* In quarters. */
enum borrowing {
    NONE_OF_THE_HEADROOM = 0,
    HALF_OF_THE_HEADROOM = 2,
    MOST_OF_THE_HEADROOM = 3,
    ALL_OF_THE_HEADROOM = 4
};
struct budget budget_of(unsigned gpu, enum borrowing borrowing);

/* So that the agent can tell of it. `mib` was asked for beside what is held. `reserve` counts its
 * own. */
void count_refusal(unsigned gpu, uint32_t mib);

/* Ends a reservation, and holds `kept_mib` in its place, whether or not that is more. */
void settle(unsigned gpu, enum tally tally, uint32_t reserved_mib, uint32_t kept_mib);
void release(unsigned gpu, enum tally tally, uint32_t mib);
void change_tally(unsigned gpu, enum tally tally, int64_t mib);

/* Around the driver's free and our release, between which NVML and the account disagree. */
void begin_free(unsigned gpu);
void end_free(unsigned gpu);

/* The driver has taken or given back memory of a size that only NVML can tell. */
void ask_to_be_measured(unsigned gpu);
void void_measurement(unsigned gpu);
/* It may hold this much more. Whoever could need that room waits until it has been measured. */
void add_doubt(unsigned gpu, uint32_t mib);
/* A measurement may have taken the estimate off already, so its room is in doubt until the next. */
void release_estimate(unsigned gpu, uint32_t mib);
/* Something was released that may live on, so this process takes no more until it is measured. */
void doubt_release(unsigned gpu);
/* Whether there was such a release. The caller then waits for the measurement. */
bool take_doubted_release(unsigned gpu);
