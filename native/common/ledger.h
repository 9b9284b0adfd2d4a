/* Memory accounts shared by processes that may be killed at any instruction.
 *
 * There is no total to corrupt: a process writes only its own slot and sums them all. The limiter
 * keeps a slice's accounts in one, and the simulator a machine's. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "usage_format.h"

struct ledger {
    char path[PATH_MAX];
    struct usage_file *file;
    struct usage_slot *own; /* NULL until joined. A forked child must reset it and join anew. */
};

struct ledger_holder {
    uint64_t pid_namespace;
    uint32_t pid;
    uint32_t mib;
};

/* Returns NULL, or why the file cannot be used. */
const char *ledger_open(struct ledger *ledger, const char *path);

/* Takes a slot until this process exits or execs. The caller keeps `fork` out meanwhile. */
bool ledger_join(struct ledger *ledger, uint32_t pid);

/* Takes no lock and makes no system call, and so may refuse although there is room. */
bool ledger_try_reserve(struct ledger *ledger, unsigned gpu, uint32_t mib, uint32_t limit_mib);

/* Tries that first. Before it refuses, it frees what the dead held and waits out rivals. */
bool ledger_reserve(struct ledger *ledger, unsigned gpu, uint32_t mib, uint32_t limit_mib);

/* Ends a reservation, and holds `kept_mib` in its place. */
void ledger_settle(struct ledger *ledger, unsigned gpu, uint32_t reserved_mib, uint32_t kept_mib);

void ledger_release(struct ledger *ledger, unsigned gpu, uint32_t mib);

/* Fills `holders` with the living processes that hold something, and returns how many. */
unsigned ledger_holders(const struct ledger *ledger, unsigned gpu,
                        struct ledger_holder holders[USAGE_SLOTS]);

uint64_t ledger_used_mib(const struct ledger *ledger, unsigned gpu);

uint64_t own_pid_namespace(void);
