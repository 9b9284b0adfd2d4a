/* Memory accounts shared by processes that may be killed at any instruction.
 *
 * There is no total to corrupt: a process writes only its own slot and sums them all. The limiter
 * keeps a slice's accounts in one, and the simulator a machine's. */
#pragma once

#include "slots.h"

struct ledger {
    struct slots slots;
    struct usage_slot *own;         /* NULL until joined. A forked child must join anew. */
    struct measured_file *measured; /* may be NULL */
    /* Doubts that outlasted a wait, as a stopped process's do, are not waited for again. */
    _Atomic uint64_t given_up_on[MAX_GPUS];
};

struct budget {
    unsigned gpu;
    uint32_t limit_mib;
    /* Kept free for what cannot be refused; past four processes, a quarter of it for each. */
    uint32_t headroom_mib;
    bool heeds_doubt; /* counts what the driver may have taken, too */
    /* Where a limit that can change is read again, once a reservation has been published. So
     * whoever lowers it and then reads the accounts has seen all that the old limit allowed. May be
     * NULL. */
    const _Atomic uint32_t *current_mib;
};

/* The limits under which a reservation would fit. */
struct need {
    uint64_t least_mib;  /* beside what is held */
    uint64_t likely_mib; /* and what is reserved */
    uint64_t of_all_mib; /* and what others wait for */
};

/* Takes no lock and makes no system call, and so may refuse although there is room. */
bool ledger_try_reserve(struct ledger *ledger, struct budget budget, uint32_t mib);

/* Tries that first. Before it refuses, it frees what the dead held and waits out contenders. */
bool ledger_reserve(struct ledger *ledger, struct budget budget, uint32_t mib);

/* Ends a reservation, and holds `kept_mib` in its place. */
static inline void account_settle(struct usage_account *account, uint32_t reserved_mib,
                                  uint32_t kept_mib) {
    account->charge += kept_mib - ((uint64_t)reserved_mib << 32);
}

/* What the living hold, with the headroom once one of them has a context. */
uint64_t ledger_used_mib(const struct ledger *ledger, struct budget budget);

/* The caller has added `mib` to its account's `waiting_mib`. */
struct need ledger_need(const struct ledger *ledger, struct budget budget, uint32_t mib);

/* If a process has asked to be measured, and somebody is measuring, waits for that, briefly.
 * Returns whether there was anything to wait for. */
bool ledger_await_measurement(const struct ledger *ledger, unsigned gpu);

/* Waits, for longer, until no living process's account is in doubt. */
void ledger_await_certainty(struct ledger *ledger, unsigned gpu);

/* Of this process's own account. */
bool ledger_is_measured(const struct ledger *ledger, unsigned gpu);
int32_t ledger_correction_mib(const struct ledger *ledger, unsigned gpu);

/* Waits, for a bounded time, to be first in the queue. Returns what `ledger_leave_queue` needs. */
int ledger_join_queue(const struct ledger *ledger, enum header_lock queue);
void ledger_leave_queue(int fd, enum header_lock queue);
