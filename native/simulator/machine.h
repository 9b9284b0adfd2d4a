/* The simulated cards, shared by every process that loads the driver from one driver root.
 *
 * `dev/aliquot-sim` stands in for /dev/nvidia*: a file for each card, and a ledger of their
 * memory. A container that is given only some of the files sees only those cards. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"
#include "ledger.h"
#include "uuid.h"

#define DRIVER_VERSION "580.95.05"
#define CUDA_VERSION 13000
#define COMPUTE_MAJOR 8
#define COMPUTE_MINOR 0
#define MULTIPROCESSORS 56
#define THREADS_PER_MULTIPROCESSOR 2048

#define EXPORT __attribute__((visibility("default")))
#define ALSO_NAMED(name, target) EXPORT __typeof__(target) name __attribute__((alias(#target)))

struct card {
    unsigned number; /* on the whole machine, in PCI order */
    unsigned minor;
    unsigned bus;
    unsigned total_mib, reserved_mib;
    CUuuid uuid;
    char uuid_text[UUID_TEXT_SIZE];
    char name[96];
};

struct machine {
    struct card cards[MAX_GPUS];
    unsigned card_count;
    struct ledger ledger;
};

/* NULL if no `dev/aliquot-sim` lies beside any folder above this library. */
struct machine *machine_open(void);

static inline unsigned usable_mib(const struct card *card) {
    return card->total_mib - card->reserved_mib;
}

static inline struct budget budget_of(const struct card *card) {
    return (struct budget){.gpu = card->number, .limit_mib = usable_mib(card)};
}
