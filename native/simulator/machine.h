/* The simulated cards, shared by every process that loads the driver from one driver root.
 *
 * `dev/aliquot-sim` stands in for /dev/nvidia*: a file for each card, a ledger of their
 * memory, their contents, and their state. A container that is given only some of the files sees
 * only those cards.
 */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"
#include "ledger.h"
#include "state.h"
#include "uuid.h"

#define EXPORT __attribute__((visibility("default")))
#define ALSO_NAMED(name, target) EXPORT __typeof__(target) name __attribute__((alias(#target)))

#define COMPUTE_SLICES 7

enum { PLAIN_CARD = -1, IN_MIG_MODE = -2 };

/* A card, or a MIG instance, which has memory of its own and is numbered after all cards. */
struct card {
    unsigned number; /* on the whole machine, in PCI order */
    int parent;      /* an instance's card, or else PLAIN_CARD or IN_MIG_MODE */
    unsigned compute_slices;
    unsigned multiprocessors, threads_per_multiprocessor;
    int capability_major, capability_minor;
    unsigned minor;
    unsigned bus;
    unsigned total_mib, reserved_mib;
    CUuuid uuid;
    char uuid_text[UUID_TEXT_SIZE];
    char name[128];
    struct made_instance *made; /* if this is a place for an instance that NVML makes */
    bool is_absent;             /* such a place, while there is no device in it */
};

struct machine {
    struct card cards[2 * MAX_GPUS];
    unsigned card_count;
    bool may_monitor_mig; /* NVIDIA's capability to look at a card across its instances */
    struct ledger ledger;
    struct machine_state *state;
    char contents_path[PATH_MAX];
};

/* By NVML's numbers. */
enum architecture { VOLTA = 5, TURING, AMPERE, ADA, HOPPER, BLACKWELL };

enum architecture architecture_of(const struct card *card);

/* As DGX Spark's GB10. NVML has no figure for such a card's memory. */
static inline bool has_unified_memory(const struct card *card) {
    return card->capability_major == 12 && card->capability_minor == 1;
}

/* As `cuDriverGetVersion` gives it. */
int cuda_version(void);

/* What of a card's memory managed memory holds. It gives way to every other kind. */
uint64_t managed_mib(const struct card *card);

/* NULL if no `dev/aliquot-sim` lies beside any folder above this library. */
struct machine *machine_open(void);

/* Brings `cards` up to date with the instances that any process has made or destroyed. */
struct machine *follow_instances(struct machine *machine);

static inline bool is_divisible(const struct machine *machine, const struct card *card) {
    return card->parent == IN_MIG_MODE && machine->state->mig_profiles[card->number][0].slices;
}

static inline bool is_instance(const struct card *card) {
    return card->parent >= 0;
}

/* An instance is in its card's slot. */
static inline unsigned slot_of(const struct card *card) {
    return (is_instance(card) ? (unsigned)card->parent : card->number) % MAX_GPUS;
}

static inline unsigned bus_of(unsigned slot) {
    return 0x10 + 0x08 * slot;
}

/* The card of an instance, or the card itself. */
const struct card *whole_card(const struct machine *machine, const struct card *card);

static inline bool is_lost(const struct machine *machine, const struct card *card) {
    return machine->state->lost[slot_of(card)];
}

static inline bool is_part_of(const struct card *part, const struct card *card) {
    if (card->parent != IN_MIG_MODE)
        return part == card;
    return part->parent == (int)card->number && !part->is_absent;
}

/* Whatever has memory in `card`: its instances, or itself. */
#define FOR_EACH_PART(part, machine, card)                                                         \
    for (const struct card *part = (machine)->cards;                                               \
         part < (machine)->cards + (machine)->card_count; part++)                                  \
        if (is_part_of(part, card))

static inline uint64_t resident_threads(const struct card *card) {
    return (uint64_t)card->multiprocessors * card->threads_per_multiprocessor;
}

static inline unsigned usable_mib(const struct card *card) {
    return card->total_mib - card->reserved_mib;
}

static inline struct budget budget_of(const struct card *card) {
    return (struct budget){.gpu = card->number, .limit_mib = usable_mib(card)};
}

/* What has had to give way is on the host. */
static inline uint64_t used_mib(const struct ledger *ledger, const struct card *card) {
    return smaller(ledger_used_mib(ledger, budget_of(card)), usable_mib(card));
}
