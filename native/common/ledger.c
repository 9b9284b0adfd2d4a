#include "ledger.h"

#include <unistd.h>

#include "clock.h"

/* A stopped process can keep the lock or a reservation for ever, so every wait is bounded. */
#define PATIENCE_NS SECOND_NS
/* Making a context can take seconds, and several may be waiting to. */
#define DOUBT_PATIENCE_NS (5 * SECOND_NS)
#define CONTEXT_PATIENCE_NS (30 * SECOND_NS)
#define CONTENDER_PAUSE_NS 50000
#define MEASUREMENT_PAUSE_NS 2000000
#define MEASURER_GONE_NS (2 * SECOND_NS)
#define EVERY_SLOT (-1)

struct totals {
    uint64_t held, asked, contexts, doubt;
};

static bool pause_before(int64_t deadline, long pause_ns) {
    sleep_ns(pause_ns);
    return now_ns() < deadline;
}

static const struct usage_account *account_at(const struct ledger *ledger, unsigned index,
                                              unsigned gpu) {
    return &ledger->slots.file->slots[index].accounts[gpu];
}

static bool is_in_use(const struct usage_account *account) {
    return account->charge || account->tallies[TALLY_IMPORTED];
}

/* With a descriptor, asks the kernel whether the slot's process lives. */
static bool counts(const struct ledger *ledger, int fd, unsigned index, unsigned gpu) {
    return is_in_use(account_at(ledger, index, gpu)) &&
           (fd == EVERY_SLOT || &ledger->slots.file->slots[index] == ledger->own ||
            slot_is_alive(fd, index));
}

static int32_t correction_at(const struct ledger *ledger, unsigned index, unsigned gpu) {
    uint64_t correction = ledger->measured ? ledger->measured->corrections[gpu][index] : 0;
    bool holds = !((correction >> 32 ^ account_at(ledger, index, gpu)->stamp) & STAMP_EPOCH);
    return holds ? (int32_t)correction : 0;
}

static bool is_measured_at(const struct ledger *ledger, unsigned index, unsigned gpu) {
    return !ledger->measured ||
           ledger->measured->corrections[gpu][index] >> 32 == account_at(ledger, index, gpu)->stamp;
}

static unsigned own_index(const struct ledger *ledger) {
    return (unsigned)(ledger->own - ledger->slots.file->slots);
}

bool ledger_is_measured(const struct ledger *ledger, unsigned gpu) {
    return is_measured_at(ledger, own_index(ledger), gpu);
}

int32_t ledger_correction_mib(const struct ledger *ledger, unsigned gpu) {
    return correction_at(ledger, own_index(ledger), gpu);
}

static struct totals sum(const struct ledger *ledger, int fd, unsigned gpu) {
    struct totals totals = {0, 0, 0, 0};
    uint64_t exported = 0, imported = 0;
    unsigned end = slots_to_read(&ledger->slots);
    for (unsigned index = 0; index < end; index++) {
        if (!counts(ledger, fd, index, gpu))
            continue;
        const struct usage_account *account = account_at(ledger, index, gpu);
        uint64_t charge = account->charge;
        /* Before the correction, which may be about to replace the doubt. */
        uint32_t doubt_mib = account->doubt_mib;
        totals.doubt += doubt_mib && !is_measured_at(ledger, index, gpu) ? doubt_mib : 0;
        int64_t held_mib = (int64_t)(uint32_t)charge + correction_at(ledger, index, gpu);
        totals.held += (uint64_t)later(0, held_mib);
        totals.asked += charge >> 32;
        totals.contexts += account->tallies[TALLY_CONTEXT] != 0;
        exported += account->tallies[TALLY_EXPORTED];
        imported += account->tallies[TALLY_IMPORTED];
    }
    /* Imported memory is its exporter's to pay for. What no exporter here still covers is kept
     * alive by the importer alone. The two are matched by size, not by identity. */
    for (unsigned index = 0; imported > exported && index < end; index++)
        if (counts(ledger, fd, index, gpu))
            totals.held +=
                left_of(account_at(ledger, index, gpu)->tallies[TALLY_IMPORTED], exported);
    return totals;
}

static uint64_t headroom_mib(struct budget budget, struct totals totals) {
    return budget.headroom_mib * (totals.contexts > 4 ? totals.contexts : 4) / 4;
}

static uint32_t limit_of(struct budget budget) {
    return budget.current_mib ? *budget.current_mib : budget.limit_mib;
}

/* Of two contenders that both publish before they sum, at least one sees the other. */
bool ledger_try_reserve(struct ledger *ledger, struct budget budget, uint32_t mib) {
    if (mib > budget.limit_mib)
        return false;
    struct usage_account *own = &ledger->own->accounts[budget.gpu];
    own->charge += (uint64_t)mib << 32;
    struct totals totals = sum(ledger, EVERY_SLOT, budget.gpu);
    uint64_t taken_mib = totals.held + totals.asked + (budget.heeds_doubt ? totals.doubt : 0);
    if (taken_mib + headroom_mib(budget, totals) <= limit_of(budget))
        return true;
    account_settle(own, mib, 0);
    return false;
}

static bool could_fit(struct ledger *ledger, int fd, struct budget budget, uint32_t mib) {
    for (unsigned index = 0, end = slots_to_read(&ledger->slots); index < end; index++)
        if (is_in_use(account_at(ledger, index, budget.gpu)))
            slot_clear_if_dead(&ledger->slots, fd, index);
    struct totals totals = sum(ledger, EVERY_SLOT, budget.gpu);
    return totals.held + mib + headroom_mib(budget, totals) <= limit_of(budget);
}

int ledger_join_queue(const struct ledger *ledger, enum header_lock queue) {
    bool is_short = queue == OF_THE_REFUSED;
    int fd = slots_reopen(&ledger->slots);
    int64_t deadline = now_ns() + (is_short ? PATIENCE_NS : CONTEXT_PATIENCE_NS);
    while (fd >= 0 && !slots_lock_header(fd, queue, F_WRLCK) &&
           pause_before(deadline, is_short ? CONTENDER_PAUSE_NS : MEASUREMENT_PAUSE_NS)) {
    }
    return fd;
}

void ledger_leave_queue(int fd, enum header_lock queue) {
    if (fd >= 0) {
        slots_lock_header(fd, queue, F_UNLCK);
        close(fd);
    }
}

/* Refused callers queue on one lock, so that two of them cannot keep refusing each other. */
bool ledger_reserve(struct ledger *ledger, struct budget budget, uint32_t mib) {
    bool reserved = ledger_try_reserve(ledger, budget, mib);
    if (reserved || mib > budget.limit_mib)
        return reserved;
    int64_t deadline = now_ns() + PATIENCE_NS;
    int fd = ledger_join_queue(ledger, OF_THE_REFUSED);
    while (fd >= 0 && could_fit(ledger, fd, budget, mib) &&
           !(reserved = ledger_try_reserve(ledger, budget, mib)) &&
           pause_before(deadline, CONTENDER_PAUSE_NS)) {
    }
    ledger_leave_queue(fd, OF_THE_REFUSED);
    return reserved;
}

uint64_t ledger_used_mib(const struct ledger *ledger, struct budget budget) {
    int fd = slots_reopen(&ledger->slots);
    struct totals totals = sum(ledger, fd, budget.gpu);
    if (fd >= 0)
        close(fd);
    return totals.held + (totals.contexts ? headroom_mib(budget, totals) : 0);
}

struct need ledger_need(const struct ledger *ledger, struct budget budget, uint32_t mib) {
    int fd = slots_reopen(&ledger->slots);
    struct totals totals = sum(ledger, fd, budget.gpu);
    uint64_t waiting_mib = 0, taken_mib = totals.held + headroom_mib(budget, totals);
    for (unsigned index = 0, end = slots_to_read(&ledger->slots); index < end; index++) {
        uint32_t its_mib = account_at(ledger, index, budget.gpu)->waiting_mib;
        if (its_mib && (index == own_index(ledger) || slot_is_alive(fd, index)))
            waiting_mib += its_mib;
    }
    if (fd >= 0)
        close(fd);
    return (struct need){taken_mib + mib, taken_mib + totals.asked + mib,
                         taken_mib + totals.asked + waiting_mib};
}

/* 0 if there is none, and otherwise a digest of who asks for what. */
static uint64_t unmeasured(const struct ledger *ledger, unsigned gpu, bool only_in_doubt) {
    uint64_t found = 0;
    int fd = -1;
    for (unsigned index = 0, end = slots_to_read(&ledger->slots); index < end; index++) {
        const struct usage_account *account = account_at(ledger, index, gpu);
        bool matters = only_in_doubt ? account->doubt_mib && account->charge
                                     : account->tallies[TALLY_CONTEXT] != 0;
        if (!matters || is_measured_at(ledger, index, gpu))
            continue;
        fd = fd < 0 ? slots_reopen(&ledger->slots) : fd;
        if (slot_is_alive(fd, index))
            found += (((uint64_t)index << 32 | account->stamp) + 1) * GOLDEN_RATIO;
    }
    if (fd >= 0)
        close(fd);
    return found;
}

static bool somebody_measures(const struct ledger *ledger) {
    int64_t last_round = ledger->measured ? ledger->measured->round_began_ns : 0, now = now_ns();
    return last_round && last_round >= now - MEASURER_GONE_NS && last_round <= now;
}

bool ledger_await_measurement(const struct ledger *ledger, unsigned gpu) {
    if (!somebody_measures(ledger) || !unmeasured(ledger, gpu, false))
        return false;
    int64_t began = now_ns();
    while (ledger->measured->round_began_ns < began && unmeasured(ledger, gpu, false) &&
           pause_before(began + PATIENCE_NS, MEASUREMENT_PAUSE_NS)) {
    }
    return true;
}

void ledger_await_certainty(struct ledger *ledger, unsigned gpu) {
    int64_t deadline = now_ns() + DOUBT_PATIENCE_NS;
    uint64_t doubts;
    while (somebody_measures(ledger) && (doubts = unmeasured(ledger, gpu, true)) &&
           doubts != ledger->given_up_on[gpu])
        if (!pause_before(deadline, MEASUREMENT_PAUSE_NS)) {
            ledger->given_up_on[gpu] = doubts;
            return;
        }
}
