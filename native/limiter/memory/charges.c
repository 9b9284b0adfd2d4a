#include "memory/charges.h"

#include "core/slice.h"

#define ONE_FREE_BEGUN (UINT64_C(1) << 32)

static atomic_bool in_doubt[MAX_GPUS];

struct budget budget_of(unsigned gpu, enum borrowing borrowing) {
    const struct grant_gpu *limits = slice_limits(gpu);
    uint32_t headroom_mib = limits->headroom_mib - limits->headroom_mib / 4 * borrowing;
    const _Atomic uint32_t *size_mib = &slice_live(gpu)->memory_mib;
    return (struct budget){gpu, *size_mib, headroom_mib, true, size_mib};
}

static struct usage_account *own_account(unsigned gpu) {
    return &slice_ledger()->own->accounts[gpu];
}

bool try_reserve(unsigned gpu, uint32_t mib) {
    return !in_doubt[gpu] &&
           ledger_try_reserve(slice_ledger(), budget_of(gpu, NONE_OF_THE_HEADROOM), mib);
}

void count_refusal(unsigned gpu, uint32_t mib) {
    struct need need = ledger_need(slice_ledger(), budget_of(gpu, NONE_OF_THE_HEADROOM), mib);
    struct usage_file *file = slice_ledger()->slots.file;
    file->refused_mib = clamp32(need.least_mib);
    own_account(gpu)->refusals++;
}

void change_tally(unsigned gpu, enum tally tally, int64_t mib) {
    if (tally != TALLY_EXACT)
        own_account(gpu)->tallies[tally] += (uint32_t)mib;
}

void settle(unsigned gpu, enum tally tally, uint32_t reserved_mib, uint32_t kept_mib) {
    change_tally(gpu, tally, kept_mib);
    account_settle(own_account(gpu), reserved_mib, kept_mib);
}

void release(unsigned gpu, enum tally tally, uint32_t mib) {
    if (mib) {
        own_account(gpu)->charge -= mib;
        change_tally(gpu, tally, -(int64_t)mib);
    }
}

void begin_free(unsigned gpu) {
    own_account(gpu)->frees += ONE_FREE_BEGUN + 1;
}

void end_free(unsigned gpu) {
    own_account(gpu)->frees -= 1;
}

static void revise_stamp(unsigned gpu) {
    _Atomic uint32_t *stamp = &own_account(gpu)->stamp;
    uint32_t seen = *stamp;
    while (!atomic_compare_exchange_weak(stamp, &seen,
                                         (seen & STAMP_EPOCH) | ((seen + 1) & STAMP_REVISION))) {
    }
}

/* Earlier doubts still stand unless they have been answered. */
void add_doubt(unsigned gpu, uint32_t mib) {
    _Atomic uint32_t *doubt = &own_account(gpu)->doubt_mib;
    uint32_t seen = *doubt, wanted;
    do
        wanted = clamp32((uint64_t)mib + (ledger_is_measured(slice_ledger(), gpu) ? 0 : seen));
    while (!atomic_compare_exchange_weak(doubt, &seen, wanted));
    revise_stamp(gpu);
}

void ask_to_be_measured(unsigned gpu) {
    add_doubt(gpu, 0);
}

void void_measurement(unsigned gpu) {
    int32_t correction_mib = ledger_correction_mib(slice_ledger(), gpu);
    add_doubt(gpu, correction_mib > 0 ? (uint32_t)correction_mib : 0);
    own_account(gpu)->stamp += STAMP_REVISION + 1;
}

void release_estimate(unsigned gpu, uint32_t mib) {
    if (mib)
        add_doubt(gpu, mib);
    release(gpu, TALLY_CONTEXT, mib);
}

void doubt_release(unsigned gpu) {
    ask_to_be_measured(gpu);
    in_doubt[gpu] = true;
}

bool take_doubted_release(unsigned gpu) {
    return in_doubt[gpu] && atomic_exchange(&in_doubt[gpu], false);
}
