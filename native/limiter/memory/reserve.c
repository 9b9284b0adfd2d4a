#include "memory/reserve.h"

#include "clock.h"
#include "core/slice.h"
#include "memory/growth.h"
#include "memory/physical.h"
#include "memory/pools.h"

/* Others may take the new room first. */
#define MOST_GROWTHS 8
/* A wait for a measurement comes out of a call's patience, but for this much. */
#define LEAST_PATIENCE_NS SECOND_NS
/* The guard leaves a slice that is over its limit a second to undo that. */
#define OVERDRAWN_PATIENCE_NS (600 * MILLISECOND_NS)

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
    if (mib > reachable_mib(budget.gpu))
        return false;
    physical_drop_closed_exports();
    pools_trim(budget.gpu);
    return reserve_when_sure(budget, mib) ||
           (ledger_await_measurement(slice_ledger(), budget.gpu) && reserve_when_sure(budget, mib));
}

bool reserve_borrowing(unsigned gpu, uint32_t mib, enum borrowing borrowing) {
    struct budget budget = budget_of(gpu, borrowing);
    int64_t began = slice_live(gpu)->grow_to_mib ? now_ns() : 0;
    if (reserve_by_any_means(budget, mib))
        return true;
    int64_t deadline = later(began + GROWTH_PATIENCE_NS, now_ns() + LEAST_PATIENCE_NS);
    while (grow(budget, mib, deadline))
        if (reserve_by_any_means(budget = budget_of(gpu, borrowing), mib))
            return true;
    count_refusal(gpu, mib);
    return false;
}

bool reserve(unsigned gpu, uint32_t mib) {
    return reserve_borrowing(gpu, mib, NONE_OF_THE_HEADROOM);
}

bool reserve_without_growing(unsigned gpu, uint32_t mib, struct shortage *shortage) {
    shortage->budget = budget_of(gpu, NONE_OF_THE_HEADROOM);
    shortage->mib = reserve_by_any_means(shortage->budget, mib) ? 0 : mib;
    return !shortage->mib;
}

bool make_up_for(struct shortage *shortage) {
    uint32_t mib = shortage->mib;
    shortage->mib = 0;
    if (!mib)
        return false;
    if (shortage->growths++ < MOST_GROWTHS &&
        grow(shortage->budget, mib, now_ns() + GROWTH_PATIENCE_NS))
        return true;
    count_refusal(shortage->budget.gpu, mib);
    return false;
}

bool reserve_context(unsigned gpu, uint32_t mib, struct shortage *shortage) {
    if (try_reserve(gpu, clamp32(times(mib, 2)))) {
        add_doubt(gpu, mib);
        settle(gpu, TALLY_EXACT, mib, 0);
        return true;
    }
    int queue = ledger_join_queue(slice_ledger(), OF_NEW_CONTEXTS);
    ledger_await_certainty(slice_ledger(), gpu);
    bool reserved = reserve_without_growing(gpu, mib, shortage);
    if (reserved)
        add_doubt(gpu, mib);
    ledger_leave_queue(queue, OF_NEW_CONTEXTS);
    return reserved;
}

bool is_within_limit(unsigned gpu, enum borrowing borrowing) {
    struct budget budget = budget_of(gpu, borrowing);
    return reserve_past_doubts(budget, 0) || grow(budget, 0, now_ns() + OVERDRAWN_PATIENCE_NS);
}

bool has_turned_out_to_fit(unsigned gpu) {
    if (is_within_limit(gpu, ALL_OF_THE_HEADROOM))
        return true;
    count_refusal(gpu, 0);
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
