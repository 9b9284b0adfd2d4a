/* When a slice may put work on a card. Events cannot tell one's own time from a neighbour's, so
 * busy slices take turns. Nobody hands these out: each reads the others' statuses.
 * Callers hold the lock in `pacing.c`. */
#pragma once

#include <stdbool.h>

#include "clock.h"
#include "core/grant.h"
#include "core/live_format.h"

/* Work that is shorter runs in one piece, whoever else is on the card. */
#define TIME_SLICE_NS (2 * MILLISECOND_NS)

/* Returns NULL, or why the files in `folder` cannot be used. */
const char *turns_open(const char *folder, const struct grant_file *grant,
                       const struct live_page *live);

/* Takes up the share that is now in force. False if the slice runs free on that GPU. The rest is
 * only for a GPU where this has been true. */
bool turns_follow_page(unsigned gpu, int64_t now);

/* Whether a neighbour may go first, whenever it has work. */
bool turns_is_outranked(unsigned gpu);
/* How long to wait because one does; 0 if none does. */
int64_t turns_give_way(unsigned gpu, int64_t pending_ns, int64_t now);

/* As a wait, this means to ask again at once. Yielding could cost a whole scheduler tick. */
#define NO_SLEEP_NS 1

struct permission {
    int64_t wait_ns; /* 0 if the launch may go */
    bool is_in_turn;
    unsigned company; /* out of turn, the neighbours that are on the card meanwhile */
};

/* `pending_ns` is this process's work that has not been charged yet. */
struct permission turns_ask(unsigned gpu, int64_t pending_ns, int64_t now);

/* Keeps the card until then. `lease` is what this process last kept it until, and is updated. */
void turns_keep(unsigned gpu, int64_t *lease, int64_t until, int64_t now);

/* How much later than `finish` work may end, because others' work is on the card too. */
int64_t turns_slack(unsigned gpu, int64_t lease, int64_t finish, int64_t now);

/* When work that ends at `finish` should stop keeping the card. */
int64_t turns_grace(unsigned gpu, int64_t finish);

/* For work that has been seen to finish, after `elapsed_ns` by its events. */
void turns_charge(unsigned gpu, int64_t launched_at, int64_t elapsed_ns, unsigned company,
                  int64_t now);

/* For earlier work that was charged too little. */
void turns_charge_missed(unsigned gpu, int64_t ns, int64_t now);
