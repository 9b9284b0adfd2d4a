#include "charges.h"

#include "handles.h"
#include "ledger.h"
#include "pools.h"
#include "slice.h"

#define ONE_FREE_BEGUN (UINT64_C(1) << 32)

static atomic_bool in_doubt[MAX_GPUS];

static struct budget budget_of(unsigned gpu) {
    const struct grant_gpu *limits = slice_limits(gpu);
    return (struct budget){gpu, limits->memory_mib, limits->headroom_mib};
}

static struct usage_account *own_account(unsigned gpu) {
    return &slice_ledger()->own->accounts[gpu];
}

bool try_reserve(unsigned gpu, uint32_t mib) {
    return !in_doubt[gpu] && ledger_try_reserve(slice_ledger(), budget_of(gpu), mib);
}

static bool reserve_when_sure(struct budget budget, uint32_t mib) {
    if (in_doubt[budget.gpu] && atomic_exchange(&in_doubt[budget.gpu], false))
        ledger_await_measurement(slice_ledger(), budget.gpu);
    return ledger_reserve(slice_ledger(), budget, mib);
}

/* A driver that runs short also takes back what the process's pools keep idle. */
static bool reserve_by_any_means(unsigned gpu, uint32_t mib) {
    struct budget budget = budget_of(gpu);
    if (reserve_when_sure(budget, mib))
        return true;
    if (mib > budget.limit_mib)
        return false;
    handles_notice_closed_exports();
    pools_trim(gpu);
    return reserve_when_sure(budget, mib) ||
           (ledger_await_measurement(slice_ledger(), gpu) && reserve_when_sure(budget, mib));
}

bool reserve(unsigned gpu, uint32_t mib) {
    bool reserved = reserve_by_any_means(gpu, mib);
    if (!reserved)
        count_refusal(gpu);
    return reserved;
}

void count_refusal(unsigned gpu) {
    own_account(gpu)->refusals++;
}

bool is_within_limit(unsigned gpu, enum borrowing borrowing) {
    struct budget budget = budget_of(gpu);
    budget.headroom_mib -= budget.headroom_mib / 2 * borrowing;
    return ledger_reserve(slice_ledger(), budget, 0);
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

void ask_to_be_measured(unsigned gpu) {
    _Atomic uint32_t *stamp = &own_account(gpu)->stamp;
    uint32_t seen = *stamp;
    while (!atomic_compare_exchange_weak(stamp, &seen,
                                         (seen & STAMP_EPOCH) | ((seen + 1) & STAMP_REVISION))) {
    }
}

void void_measurement(unsigned gpu) {
    own_account(gpu)->stamp += STAMP_REVISION + 1;
}

void doubt_release(unsigned gpu) {
    ask_to_be_measured(gpu);
    in_doubt[gpu] = true;
}

uint64_t charged_bytes(unsigned gpu, bool current) {
    if (current) {
        handles_notice_closed_exports();
        pools_recount_all();
        ledger_await_measurement(slice_ledger(), gpu);
    }
    return ledger_used_mib(slice_ledger(), budget_of(gpu)) * MIB;
}
