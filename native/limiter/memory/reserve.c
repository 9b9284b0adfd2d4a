#include "memory/reserve.h"

#include "core/slice.h"
#include "memory/physical.h"
#include "memory/pools.h"

/* A doubt that nobody settles in time refuses nothing. */
static bool reserve_past_doubts(struct budget budget, uint32_t mib) {
    if (ledger_try_reserve(slice_ledger(), budget, mib))
        return true;
    if (mib <= budget.limit_mib)
        ledger_await_certainty(slice_ledger(), budget.gpu);
    budget.heeds_doubt = false;
    return ledger_reserve(slice_ledger(), budget, mib);
}

static bool reserve_when_sure(struct budget budget, uint32_t mib) {
    if (take_doubted_release(budget.gpu))
        ledger_await_measurement(slice_ledger(), budget.gpu);
    return reserve_past_doubts(budget, mib);
}

/* A driver that runs short also takes back what the process's pools keep idle. */
static bool reserve_by_any_means(struct budget budget, uint32_t mib) {
    if (reserve_when_sure(budget, mib))
        return true;
    if (mib > budget.limit_mib)
        return false;
    physical_drop_closed_exports();
    pools_trim(budget.gpu);
    return reserve_when_sure(budget, mib) ||
           (ledger_await_measurement(slice_ledger(), budget.gpu) && reserve_when_sure(budget, mib));
}

bool reserve_borrowing(unsigned gpu, uint32_t mib, enum borrowing borrowing) {
    bool reserved = reserve_by_any_means(budget_of(gpu, borrowing), mib);
    if (!reserved)
        count_refusal(gpu);
    return reserved;
}

bool reserve(unsigned gpu, uint32_t mib) {
    return reserve_borrowing(gpu, mib, NONE_OF_THE_HEADROOM);
}

bool reserve_context(unsigned gpu, uint32_t mib) {
    if (try_reserve(gpu, clamp32(times(mib, 2)))) {
        add_doubt(gpu, mib);
        settle(gpu, TALLY_EXACT, mib, 0);
        return true;
    }
    int queue = ledger_join_queue(slice_ledger(), OF_NEW_CONTEXTS);
    ledger_await_certainty(slice_ledger(), gpu);
    bool reserved = reserve(gpu, mib);
    if (reserved)
        add_doubt(gpu, mib);
    ledger_leave_queue(queue, OF_NEW_CONTEXTS);
    return reserved;
}

bool is_within_limit(unsigned gpu, enum borrowing borrowing) {
    return reserve_past_doubts(budget_of(gpu, borrowing), 0);
}

bool has_turned_out_to_fit(unsigned gpu) {
    if (is_within_limit(gpu, ALL_OF_THE_HEADROOM))
        return true;
    count_refusal(gpu);
    return false;
}

uint64_t charged_bytes(unsigned gpu, bool current) {
    if (current) {
        physical_drop_closed_exports();
        pools_recount_all();
        ledger_await_measurement(slice_ledger(), gpu);
    }
    return ledger_used_mib(slice_ledger(), budget_of(gpu, NONE_OF_THE_HEADROOM)) * MIB;
}
