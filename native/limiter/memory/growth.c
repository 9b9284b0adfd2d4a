#include "memory/growth.h"

#include "clock.h"
#include "core/slice.h"

#define ANSWER_PAUSE_NS (2 * MILLISECOND_NS)

uint32_t reachable_mib(unsigned gpu) {
    return (uint32_t)later(slice_live(gpu)->memory_mib, slice_live(gpu)->grow_to_mib);
}

/* Two asks are not merged, or one that cannot be granted would take the other with it. */
static void ask_unless_one_is_open(struct usage_file *file, uint32_t answered, uint32_t mib) {
    uint64_t ask = file->ask;
    if ((uint32_t)ask && ask >> 32 != answered)
        return;
    file->asked_at_ns = now_ns();
    atomic_compare_exchange_strong(&file->ask, &ask, (uint64_t)(answered + 1) << 32 | mib);
}

/* An ask that has gone unanswered for too long makes nobody else wait. */
static bool pause_for_answer(const struct usage_file *file, int64_t deadline) {
    int64_t now = now_ns();
    if (now >= deadline || file->asked_at_ns <= now - GROWTH_PATIENCE_NS)
        return false;
    sleep_ns(ANSWER_PAUSE_NS);
    return true;
}

static bool await_room(struct budget budget, uint32_t mib, int64_t deadline) {
    const struct live_gpu *live = slice_live(budget.gpu);
    struct usage_file *file = slice_ledger()->slots.file;
    while (now_ns() < deadline) {
        /* An answer is stored after the sizes that go with it. */
        uint32_t answered = live->answered, size_mib = live->memory_mib;
        uint32_t most_mib = reachable_mib(budget.gpu);
        struct need need = ledger_need(slice_ledger(), budget, mib);
        if (need.least_mib > most_mib)
            return false;
        uint32_t wanted_mib = (uint32_t)smaller(need.likely_mib, most_mib);
        if (wanted_mib <= size_mib)
            return need.likely_mib <= size_mib || size_mib > budget.limit_mib;
        file->all_wanted_mib = clamp32(need.of_all_mib);
        ask_unless_one_is_open(file, answered, wanted_mib);
        while (live->answered == answered && live->memory_mib == size_mib)
            if (!pause_for_answer(file, deadline))
                return false;
    }
    return false;
}

bool grow(struct budget budget, uint32_t mib, int64_t deadline) {
    if (!slice_live(budget.gpu)->grow_to_mib || mib > reachable_mib(budget.gpu))
        return false;
    struct usage_account *own = &slice_ledger()->own->accounts[budget.gpu];
    own->waiting_mib += mib;
    bool has_room = await_room(budget, mib, deadline);
    own->waiting_mib -= mib;
    return has_room;
}
