#include "compute/turns.h"

#include <stdio.h>

#include "clock.h"
#include "compute/share_status.h"
#include "slots.h"

/* A turn is the slice's share of this. */
#define ROUND_NS (80 * MILLISECOND_NS)
#define SHORTEST_TURN_NS (2 * MILLISECOND_NS)
/* A turn survives this long a gap between launches. */
#define GRACE_NS (500 * MICROSECOND_NS)
/* Turns count as a little longer than they are, so that handing over starves nobody. */
#define HANDOVER_PERCENT 3
/* Turns overlap a little, and events then count a neighbour's time too. The cap allows for that. */
#define OVERLAP_POINTS 1

/* What a slice may save up while it is idle, and while it waits. */
#define IDLE_NS (100 * MILLISECOND_NS)
#define IDLE_CREDIT_NS (50 * MILLISECOND_NS)
#define WAITING_CREDIT_NS (400 * MILLISECOND_NS)
/* One that is this far behind no longer believes its neighbours' statuses. */
#define STARVED_NS (300 * MILLISECOND_NS)
/* Time that nobody else wanted is not held against a slice for longer than this. */
#define FORGOTTEN_NS (100 * MILLISECOND_NS)
#define LONGEST_DEBT_NS (60 * SECOND_NS)

/* A slice under this part of its share, over this long, needs no turn. */
#define LIGHT_PERCENT 60
#define LIGHT_WINDOW_NS (500 * MILLISECOND_NS)
/* Work that is shorter runs in one piece, whoever else is on the card. */
#define TIME_SLICE_NS (2 * MILLISECOND_NS)
#define STATUSES_STALE_NS MILLISECOND_NS

#define SHORTEST_WAIT_NS (20 * MICROSECOND_NS)
#define AWAKE_NS (2 * MILLISECOND_NS)
#define POLL_NS MILLISECOND_NS
#define LONGEST_WAIT_NS (20 * MILLISECOND_NS)
#define HEARTBEAT_SLACK_NS (3 * MILLISECOND_NS)

static struct share {
    int64_t percent;
    bool may_burst;
    struct time_account *account;
    struct share_status *status, unposted;
    _Atomic int64_t statuses_read_at;
    _Atomic unsigned company;
    _Atomic int64_t waited_at;
} shares[MAX_GPUS];

static const char *slice_folder;

const char *turns_open(const char *folder, const struct grant_file *grant) {
    char path[PATH_MAX];
    void *file = NULL, *status;
    slice_folder = folder;
    for (unsigned gpu = 0; gpu < grant->gpu_count; gpu++) {
        const struct grant_gpu *limits = &grant->gpus[gpu];
        if (!limits->compute_percent || limits->compute_percent >= 100)
            continue;
        snprintf(path, sizeof path, "%s/time", folder);
        const char *problem =
            file ? NULL
                 : map_versioned_file(path, TIME_MAGIC, sizeof(struct time_file), true, &file);
        if (problem)
            return problem;
        /* A process that cannot post is still held to the cap, and still gives way. */
        status = &shares[gpu].unposted;
        snprintf(path, sizeof path, "%s/notice%u", folder, gpu);
        map_versioned_file(path, STATUS_MAGIC, sizeof(struct share_status), true, &status);
        shares[gpu].percent = limits->compute_percent;
        shares[gpu].may_burst = limits->flags & GRANT_BURST;
        shares[gpu].account = &((struct time_file *)file)->accounts[gpu];
        shares[gpu].status = status;
    }
    return NULL;
}

bool has_share(unsigned gpu) {
    return gpu < MAX_GPUS && shares[gpu].percent;
}

/* Every process of the slice can write these, so none is taken to be in range. */
static int64_t move(_Atomic int64_t *until, int64_t least, int64_t most, int64_t by_ns) {
    int64_t seen = *until;
    while (!atomic_compare_exchange_weak(until, &seen, between(least, seen, most) + by_ns)) {
    }
    return between(least, seen, most) + by_ns;
}

static int64_t at_share(const struct share *share, int64_t ns) {
    return ns * 100 / share->percent;
}

static struct neighbours look_around(unsigned gpu, int64_t now) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/board%u", slice_folder, gpu);
    return read_statuses(path, shares[gpu].status, now);
}

static void charge_time(struct share *share, int64_t ns, int64_t now) {
    struct time_account *account = share->account;
    bool is_crowded = now - share->waited_at < 2 * ROUND_NS;
    int64_t paid_ns =
        is_crowded ? ns * 100 / (share->percent + OVERLAP_POINTS) : at_share(share, ns);
    move(&account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, paid_ns);
    move(&account->light_until, now - LIGHT_WINDOW_NS, now + LIGHT_WINDOW_NS,
         at_share(share, ns) * 100 / LIGHT_PERCENT);
}

/* What light neighbours ran within our last turn has been charged to us. */
static void refund(struct share *share, int64_t their_total_ns, bool was_ours, int64_t now) {
    int64_t before = atomic_exchange(&share->account->neighbours_out_of_turn_ns, their_total_ns);
    int64_t most_ns = share->percent * ROUND_NS / 100;
    if (was_ours && before >= 0 && their_total_ns > before) {
        int64_t ns = at_share(share, earlier(their_total_ns - before, most_ns));
        move(&share->account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, -ns);
        move(&share->account->served_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, -ns);
    }
}

static struct permission out_of_turn(unsigned gpu, int64_t now) {
    struct share *share = &shares[gpu];
    if (now - share->statuses_read_at > STATUSES_STALE_NS) {
        share->company = look_around(gpu, now).busy;
        share->statuses_read_at = now;
    }
    return (struct permission){.company = share->company};
}

/* A sleep can overshoot by a millisecond, so the next in line stays awake for the handover. */
static int64_t wait_behind(const struct neighbours *others, int64_t now) {
    if (others->ahead)
        return POLL_NS * others->ahead;
    int64_t left_ns = others->busy_until - now;
    return others->staying ? between(SHORTEST_WAIT_NS, left_ns, POLL_NS)
                           : between(NO_SLEEP_NS, left_ns - AWAKE_NS, POLL_NS);
}

static struct permission take_turn(unsigned gpu, int64_t pending_ns, int64_t now) {
    struct share *share = &shares[gpu];
    struct time_account *account = share->account;
    struct neighbours others = look_around(gpu, now);
    bool was_ours = account->turn_ends != 0;
    if (was_ours && account->busy_until < now)
        account->turn_ends = 0;
    refund(share, others.out_of_turn_ns, was_ours, now);

    int64_t paid_until =
        move(&account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, 0);
    int64_t debt_ns = share->may_burst ? 0 : paid_until + at_share(share, pending_ns) - now;
    int64_t credit_ns = debt_ns > 0 ? IDLE_CREDIT_NS : WAITING_CREDIT_NS;
    int64_t most_ns = others.ahead || others.busy ? LONGEST_DEBT_NS : FORGOTTEN_NS;
    int64_t served_until = move(&account->served_until, now - credit_ns, now + most_ns, 0);
    share->status->served_until = served_until;
    if (debt_ns > 0)
        return (struct permission){.wait_ns = between(SHORTEST_WAIT_NS, debt_ns, LONGEST_WAIT_NS)};

    if ((others.busy || others.ahead) && served_until > now - STARVED_NS) {
        int64_t wait_ns = wait_behind(&others, now);
        share->waited_at = now;
        share->status->waiting_until = now + wait_ns + HEARTBEAT_SLACK_NS;
        return (struct permission){.wait_ns = wait_ns};
    }
    share->status->turn_ends = account->turn_ends =
        now + pending_ns + later(SHORTEST_TURN_NS, ROUND_NS * share->percent / 100);
    int64_t lease = 0;
    turns_keep(gpu, &lease, now + GRACE_NS, now);
    share->status->waiting_until = 0;
    return (struct permission){.is_in_turn = true};
}

struct permission turns_ask(unsigned gpu, int64_t pending_ns, int64_t now) {
    struct share *share = &shares[gpu];
    struct time_account *account = share->account;
    int64_t wanted_at = atomic_exchange(&account->wanted_at, now);
    if (!wanted_at) /* A new slice has not yet shown that it is light. */
        account->light_until = now - IDLE_NS;
    if (wanted_at < now - IDLE_NS) {
        move(&account->paid_until, now - IDLE_CREDIT_NS, now + LONGEST_DEBT_NS, 0);
        move(&account->served_until, now - IDLE_CREDIT_NS, now + FORGOTTEN_NS, 0);
    }
    if (now + pending_ns < account->turn_ends && now <= account->busy_until)
        return (struct permission){.is_in_turn = true};
    if (account->light_until <= now - at_share(share, pending_ns) * 100 / LIGHT_PERCENT)
        return out_of_turn(gpu, now);
    return take_turn(gpu, pending_ns, now);
}

int64_t turns_grace(unsigned gpu, int64_t finish) {
    return finish + (finish < shares[gpu].account->turn_ends ? GRACE_NS : 0);
}

/* Its earlier place, or one that has run out, or failing that the one that runs out first. */
static void post_lease(struct time_account *account, int64_t lease, int64_t until, int64_t now) {
    for (unsigned i = 0; i < LEASES; i++)
        if (atomic_compare_exchange_strong(&account->leases[i], &(int64_t){lease}, until))
            return;
    _Atomic int64_t *first = account->leases;
    for (_Atomic int64_t *place = first; place < account->leases + LEASES; place++) {
        int64_t seen = *place;
        if (seen <= now && atomic_compare_exchange_strong(place, &seen, until))
            return;
        first = seen < *first ? place : first;
    }
    *first = later(*first, until);
}

static int64_t latest_lease(const struct time_account *account, int64_t now, unsigned *living) {
    int64_t latest = 0;
    for (unsigned i = 0; i < LEASES; i++) {
        int64_t until = account->leases[i];
        *living += until > now;
        latest = until <= now + LONGEST_DEBT_NS ? later(latest, until) : latest;
    }
    return latest;
}

int64_t turns_slack(unsigned gpu, int64_t lease, int64_t now) {
    unsigned living = 0;
    latest_lease(shares[gpu].account, now, &living);
    return later(0, (int64_t)living - (lease > now)) * 2 * TIME_SLICE_NS;
}

void turns_keep(unsigned gpu, int64_t *lease, int64_t until, int64_t now) {
    struct share *share = &shares[gpu];
    unsigned living = 0;
    post_lease(share->account, *lease, until, now);
    *lease = until;
    int64_t latest = latest_lease(share->account, now, &living);
    int64_t before = atomic_exchange(&share->account->busy_until, latest);
    share->status->busy_until = latest;
    int64_t more_ns = later(latest, now) - between(now, before, now + LONGEST_DEBT_NS);
    share->status->served_until =
        move(&share->account->served_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS,
             at_share(share, more_ns) * (100 + HANDOVER_PERCENT) / 100);
}

void turns_charge(unsigned gpu, int64_t launched_at, int64_t elapsed_ns, unsigned company,
                  int64_t now) {
    struct share *share = &shares[gpu];
    int64_t before = share->account->charged_until, from, until;
    do {
        from = between(launched_at, before, now);
        until = earlier(from + elapsed_ns, now);
    } while (!atomic_compare_exchange_weak(&share->account->charged_until, &before, until));
    int64_t ns = earlier(until - from, LONGEST_DEBT_NS);
    if (company) {
        /* Each time that the work was switched out, every neighbour had a time slice. */
        int64_t switches = (ns + TIME_SLICE_NS) / (TIME_SLICE_NS * (company + 1));
        ns -= switches * company * TIME_SLICE_NS;
        share->status->out_of_turn_ns += ns;
    }
    charge_time(share, ns, now);
}

void turns_charge_missed(unsigned gpu, int64_t ns, int64_t now) {
    charge_time(&shares[gpu], earlier(ns, LONGEST_DEBT_NS), now);
}
