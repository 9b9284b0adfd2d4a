/* Asking for a larger slice, under `grow-to`. The Usage file holds one ask at a time, and the live
 * page has the answer. */
#pragma once

#include "ledger.h"

/* So that a call that gets no answer still fails within two seconds. */
#define GROWTH_PATIENCE_NS (1800 * MILLISECOND_NS)

/* The most that the slice has, or may ask for just now. */
uint32_t reachable_mib(unsigned gpu);

/* After `budget` has refused `mib`. Returns whether there is room for it now. It may wait until
 * `deadline`, so the caller holds no lock. */
bool grow(struct budget budget, uint32_t mib, int64_t deadline);
