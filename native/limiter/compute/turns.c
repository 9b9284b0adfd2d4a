#include "compute/turns.h"

#include <stdio.h>

#include "clock.h"
#include "compute/share_status.h"
#include "slots.h"

/* A turn is the slice's share of this. */
#define ROUND_NS (80 * MILLISECOND_NS)
#define SHORTEST_TURN_NS (2 * MILLISECOND_NS)
/* Slices without a share can be many, and would otherwise spend the card on handing over. */
#define SHORTEST_UNSHARED_TURN_NS (8 * MILLISECOND_NS)
/* A turn survives this long a gap between launches. */
#define GRACE_NS (500 * MICROSECOND_NS)
/* Turns count as a little longer than they are, so that handing over starves nobody. */
#define HANDOVER_PERCENT 3
/* Turns overlap a little, and events then count a neighbour's time too. The cap allows for that. */
#define OVERLAP_WEIGHT (WHOLE_CARD / 100)

/* What a slice may save up while it is idle, and while it waits. */
#define IDLE_NS (100 * MILLISECOND_NS)
#define IDLE_CREDIT_NS (50 * MILLISECOND_NS)
#define WAITING_CREDIT_NS (400 * MILLISECOND_NS)
/* One that is this far behind no longer believes its neighbours' statuses. */
#define STARVED_NS (300 * MILLISECOND_NS)
/* Time that nobody else wanted is not held against a slice for longer than this. */
#define FORGOTTEN_NS (100 * MILLISECOND_NS)
#define LONGEST_DEBT_NS (60 * SECOND_NS)

/* What a slice with a rank may save up while it is idle. Once it has spent all that it had, it
 * takes turns until it has saved this much again, which waiting for a turn does not give it. */
#define FIRST_CREDIT_NS (200 * MILLISECOND_NS)
#define FIRST_AGAIN_NS (150 * MILLISECOND_NS)
/* Work that goes first ends late by what was on the card before it. */
#define FIRST_SLACK_NS (6 * MILLISECOND_NS)
#define RANKS_STALE_NS (50 * MICROSECOND_NS)
/* Handing over takes time too, so neighbours may keep the card a little beyond their due. */
#define PATIENCE_WEIGHT (4 * WHOLE_CARD / 100)

/* A slice under this part of its share, over this long, needs no turn. */
#define LIGHT_PERCENT 60
#define LIGHT_WINDOW_NS (500 * MILLISECOND_NS)
#define STATUSES_STALE_NS MILLISECOND_NS

#define SHORTEST_WAIT_NS (20 * MICROSECOND_NS)
#define AWAKE_NS (2 * MILLISECOND_NS)
#define POLL_NS MILLISECOND_NS
/* It is less than the grace, so that the end of work that goes first is seen in time. */
#define RANKS_POLL_NS (400 * MICROSECOND_NS)
#define LONGEST_WAIT_NS (20 * MILLISECOND_NS)
#define HEARTBEAT_SLACK_NS (3 * MILLISECOND_NS)

static struct share {
    int64_t weight; /* the last that was not 0 */
    bool has_percent, is_capped, may_burst;
    struct time_account *account, unshared;
    struct share_status *status, unposted;
    struct card_statuses statuses;
    int64_t statuses_read_at, ranks_read_at;
    unsigned company;
    int64_t waited_at, rested_at;
    int64_t held_at; /* when it last had to wait with nothing on the card; 0 if it has run since */
    int64_t held_until; /* moves on by that time, at the neighbours' weight */
} shares[MAX_GPUS];

static const char *slice_folder;

/* A process that cannot post is still held to the cap, and still gives way. */
static const char *open_files(unsigned gpu) {
    struct share *share = &shares[gpu];
    char path[PATH_MAX];
    void *file = NULL, *status = &share->unposted;
    snprintf(path, sizeof path, "%s/notice%u", slice_folder, gpu);
    map_versioned_file(path, STATUS_MAGIC, sizeof(struct share_status), true, &status);
    share->statuses.own = share->status = status;
    snprintf(share->statuses.path, sizeof share->statuses.path, "%s/board%u", slice_folder, gpu);
    snprintf(path, sizeof path, "%s/time", slice_folder);
    const char *problem =
        map_versioned_file(path, TIME_MAGIC, sizeof(struct time_file), true, &file);
    share->account = problem ? &share->unshared : &((struct time_file *)file)->accounts[gpu];
    return problem;
}

const char *turns_open(const char *folder, const struct grant_file *grant,
                       const struct live_page *live) {
    const char *problem = NULL;
    slice_folder = folder;
    for (unsigned gpu = 0; !problem && gpu < grant->gpu_count; gpu++) {
        shares[gpu].statuses.live = &live->gpus[gpu];
        shares[gpu].may_burst = grant->gpus[gpu].flags & GRANT_BURST;
        if (live->gpus[gpu].compute_percent && live->gpus[gpu].weight)
            problem = open_files(gpu);
    }
    return problem;
}

/* Every process of the slice can write these, so none is taken to be in range. */
static int64_t move(_Atomic int64_t *until, int64_t least, int64_t most, int64_t by_ns) {
    int64_t seen = *until;
    while (!atomic_compare_exchange_weak(until, &seen, between(least, seen, most) + by_ns)) {
    }
    return between(least, seen, most) + by_ns;
}

static int64_t at_weight(int64_t weight, int64_t ns) {
    return between(-LONGEST_DEBT_NS, ns, LONGEST_DEBT_NS) * WHOLE_CARD / weight;
}

static int64_t at_share(const struct share *share, int64_t ns) {
    return at_weight(share->weight, ns);
}

/* A larger share pays a debt off sooner. */
static void shorten_debt(_Atomic int64_t *until, int64_t from, int64_t to, int64_t now) {
    int64_t debt_ns = between(now, *until, now + LONGEST_DEBT_NS) - now;
    move(until, now - WAITING_CREDIT_NS, now + debt_ns * from / to, 0);
}

bool turns_follow_page(unsigned gpu, int64_t now) {
    const struct live_gpu *live = gpu < MAX_GPUS ? shares[gpu].statuses.live : NULL;
    int64_t weight = live ? earlier(live->weight, WHOLE_CARD) : 0;
    if (!weight)
        return false;
    struct share *share = &shares[gpu];
    if (!share->account)
        open_files(gpu);
    if (share->weight && weight > share->weight) {
        shorten_debt(&share->account->paid_until, share->weight, weight, now);
        shorten_debt(&share->account->served_until, share->weight, weight, now);
    }
    share->weight = weight;
    share->has_percent = live->compute_percent;
    share->is_capped = share->has_percent && weight < WHOLE_CARD && !share->may_burst;
    if (!live->rank && share->status->goes_first)
        share->status->goes_first = false;
    return true;
}

bool turns_is_outranked(unsigned gpu) {
    return shares[gpu].statuses.live->top_rank > shares[gpu].statuses.live->rank;
}

static int64_t turn_ns(const struct share *share) {
    return later(share->has_percent ? SHORTEST_TURN_NS : SHORTEST_UNSHARED_TURN_NS,
                 ROUND_NS * share->weight / WHOLE_CARD);
}

static void charge_time(struct share *share, int64_t ns, int64_t now) {
    struct time_account *account = share->account;
    bool is_crowded = now - share->waited_at < 2 * ROUND_NS;
    /* Without a cap it runs up no debt, for it may be given one later. */
    if (share->is_capped)
        move(&account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS,
             at_weight(share->weight + is_crowded * OVERLAP_WEIGHT, ns));
    move(&account->light_until, now - LIGHT_WINDOW_NS, now + LIGHT_WINDOW_NS,
         at_share(share, ns) * 100 / LIGHT_PERCENT);
}

/* What light neighbours ran within our last turn has been charged to us. */
static void refund(struct share *share, int64_t their_total_ns, bool was_ours, int64_t now) {
    int64_t before = atomic_exchange(&share->account->neighbours_out_of_turn_ns, their_total_ns);
    int64_t most_ns = ROUND_NS * share->weight / WHOLE_CARD;
    if (was_ours && before >= 0 && their_total_ns > before) {
        int64_t ns = at_share(share, earlier(their_total_ns - before, most_ns));
        move(&share->account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, -ns);
        move(&share->account->served_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, -ns);
    }
}

static int64_t debt_of(struct share *share, int64_t pending_ns, int64_t now) {
    int64_t paid_until =
        move(&share->account->paid_until, now - WAITING_CREDIT_NS, now + LONGEST_DEBT_NS, 0);
    return share->is_capped ? paid_until + at_share(share, pending_ns) - now : 0;
}

/* Keeps its place in line, and counts for how long the neighbours have kept it off the card. */
static int64_t wait_in_line(struct share *share, int64_t wait_ns, int64_t pending_ns, int64_t now) {
    int64_t held_ns = share->held_at ? earlier(now - share->held_at, LONGEST_LOOK_NS) : 0;
    int64_t theirs = weight_of_neighbours(&share->statuses, share->weight, now) + PATIENCE_WEIGHT;
    share->held_until = between(now - DEMAND_WINDOW_NS, share->held_until, now + turn_ns(share)) +
                        at_weight(theirs, held_ns);
    share->held_at = pending_ns ? 0 : now;
    share->waited_at = now;
    share->status->waiting_until = now + wait_ns + HEARTBEAT_SLACK_NS;
    return wait_ns;
}

static void stop_waiting(struct share *share) {
    share->held_at = 0;
    if (share->status->waiting_until)
        share->status->waiting_until = 0;
}

static struct permission out_of_turn(unsigned gpu, int64_t now) {
    struct share *share = &shares[gpu];
    if (now - share->statuses_read_at > STATUSES_STALE_NS) {
        share->company = read_statuses(&share->statuses, 0, now).busy;
        share->statuses_read_at = now;
    }
    /* One that never rests is light only because its neighbours leave it so little. */
    if (later(share->account->busy_until, share->status->waiting_until) < now - GRACE_NS)
        share->rested_at = now;
    if (share->company && now - share->rested_at > ROUND_NS)
        share->account->light_until = now + LIGHT_WINDOW_NS;
    stop_waiting(share);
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
    struct neighbours others = read_statuses(&share->statuses, 0, now);
    bool was_ours = account->turn_ends != 0;
    if (was_ours && account->busy_until < now)
        account->turn_ends = 0;
    refund(share, others.out_of_turn_ns, was_ours, now);

    int64_t debt_ns = debt_of(share, pending_ns, now);
    int64_t credit_ns = debt_ns > 0 ? IDLE_CREDIT_NS : WAITING_CREDIT_NS;
    int64_t most_ns = others.ahead || others.busy ? LONGEST_DEBT_NS : FORGOTTEN_NS;
    int64_t served_until = move(&account->served_until, now - credit_ns, now + most_ns, 0);
    share->status->served_until = served_until;
    if (debt_ns > 0)
        return (struct permission){.wait_ns = between(SHORTEST_WAIT_NS, debt_ns, LONGEST_WAIT_NS)};

    /* Without a cap, it has a right to more than its share: to all that is not the others'. */
    bool is_starved =
        served_until <= now - STARVED_NS || (!share->is_capped && share->held_until > now);
    if ((others.busy || others.ahead) && !is_starved)
        return (struct permission){
            .wait_ns = wait_in_line(share, wait_behind(&others, now), pending_ns, now)};
    share->status->turn_ends = account->turn_ends = now + pending_ns + turn_ns(share);
    int64_t lease = 0;
    turns_keep(gpu, &lease, now + GRACE_NS, now);
    stop_waiting(share);
    return (struct permission){.is_in_turn = true};
}

static void note_wish(struct share *share, int64_t now) {
    struct time_account *account = share->account;
    int64_t wanted_at = atomic_exchange(&account->wanted_at, now);
    if (!wanted_at) /* A new slice has not yet shown that it is light. */
        account->light_until = now - IDLE_NS;
    if (wanted_at < now - IDLE_NS) {
        int64_t credit_ns = share->statuses.live->rank ? FIRST_CREDIT_NS : IDLE_CREDIT_NS;
        move(&account->paid_until, now - credit_ns, now + LONGEST_DEBT_NS, 0);
        move(&account->served_until, now - credit_ns, now + FORGOTTEN_NS, 0);
    }
}

int64_t turns_give_way(unsigned gpu, int64_t pending_ns, int64_t now) {
    struct share *share = &shares[gpu];
    if (!turns_is_outranked(gpu) || now - share->ranks_read_at < RANKS_STALE_NS)
        return 0;
    int64_t until =
        read_statuses(&share->statuses, share->statuses.live->rank + 1, now).first_until;
    share->ranks_read_at = until ? 0 : now;
    if (!until)
        return 0;
    note_wish(share, now);
    int64_t wait_ns = between(SHORTEST_WAIT_NS, until - now, RANKS_POLL_NS);
    return debt_of(share, pending_ns, now) > 0 ? wait_ns
                                               : wait_in_line(share, wait_ns, pending_ns, now);
}

/* The time for which it keeps the card counts, since that is what it takes from the others. */
static bool goes_first(struct share *share, int64_t pending_ns, int64_t now) {
    int64_t saved_ns = share->status->goes_first ? 0 : FIRST_AGAIN_NS;
    bool is_within =
        share->account->served_until <= now - saved_ns && debt_of(share, pending_ns, now) <= 0;
    share->status->goes_first = is_within;
    return is_within;
}

static bool has_equals(const struct live_gpu *live) {
    unsigned of_its_rank = 0;
    for (unsigned place = 0; place < MOST_LISTED && live->listed[place].weight; place++)
        of_its_rank += live->listed[place].rank == live->rank;
    return of_its_rank > 1;
}

/* Lower ranks give way, so only those of its own can be on the card with it. */
static struct permission go_first(struct share *share, int64_t now) {
    if (now - share->statuses_read_at > STATUSES_STALE_NS) {
        const struct live_gpu *live = share->statuses.live;
        share->company =
            has_equals(live) ? read_statuses(&share->statuses, live->rank, now).first_beside : 0;
        share->statuses_read_at = now;
    }
    stop_waiting(share);
    return (struct permission){.company = share->company};
}

struct permission turns_ask(unsigned gpu, int64_t pending_ns, int64_t now) {
    struct share *share = &shares[gpu];
    struct time_account *account = share->account;
    note_wish(share, now);
    if (share->statuses.live->rank && goes_first(share, pending_ns, now))
        return go_first(share, now);
    if (now + pending_ns < account->turn_ends && now <= account->busy_until) {
        stop_waiting(share);
        return (struct permission){.is_in_turn = true};
    }
    if (account->light_until <= now - at_share(share, pending_ns) * 100 / LIGHT_PERCENT)
        return out_of_turn(gpu, now);
    return take_turn(gpu, pending_ns, now);
}

int64_t turns_grace(unsigned gpu, int64_t finish) {
    const struct share *share = &shares[gpu];
    bool is_staying = finish < share->account->turn_ends || share->status->goes_first;
    return finish + is_staying * GRACE_NS;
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

int64_t turns_slack(unsigned gpu, int64_t lease, int64_t finish, int64_t now) {
    const struct share *share = &shares[gpu];
    unsigned living = 0;
    latest_lease(share->account, now, &living);
    int64_t own_ns = later(0, (int64_t)living - (lease > now)) * 2 * TIME_SLICE_NS;
    if (share->status->goes_first)
        return own_ns + FIRST_SLACK_NS;
    /* Or else work that a neighbour has delayed would lose the turn, and the overlap would go on.
     */
    return own_ns + between(finish, share->account->turn_ends, finish + TIME_SLICE_NS) - finish;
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
