#include "compute/share_status.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define MOST_STATUSES 256
#define LONGEST_COUNT_NS (INT64_MAX / MOST_STATUSES)
/* One that has gone first for too long is not believed until this long after it has stopped. */
#define DISBELIEF_NS (100 * MILLISECOND_NS)

static bool read_status(DIR *folder, const char *name, struct share_status *status) {
    int fd = openat(dirfd(folder), name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);
    if (fd < 0)
        return false;
    bool is_whole = pread(fd, status, sizeof *status, 0) == sizeof *status;
    close(fd);
    return is_whole && memcmp(status->magic, STATUS_MAGIC, sizeof status->magic) == 0 &&
           status->version == USAGE_VERSION;
}

static bool is_ahead(const struct share_status *other, const struct share_status *own) {
    int64_t theirs = other->served_until, ours = own->served_until;
    return theirs < ours || (theirs == ours && other->author < own->author);
}

/* FNV-1a of its hexadecimal digits, as `status_id` in `aliquot/model/live.py`. */
static uint32_t id_of(const char *name) {
    uint32_t id = 2166136261u;
    for (; *name; name++)
        if (isxdigit((unsigned char)*name))
            id = (id ^ (unsigned char)*name) * 16777619u;
    return id;
}

/* MOST_LISTED if it is not listed. */
static unsigned place_of(struct card_statuses *statuses, const char *name) {
    uint32_t id = id_of(name);
    for (unsigned place = 0; place < MOST_LISTED && statuses->live->listed[place].weight; place++) {
        if (statuses->live->listed[place].id != id)
            continue;
        if (statuses->listed[place].id != id)
            statuses->listed[place] = (struct listed_slice){.id = id};
        return place;
    }
    return MOST_LISTED;
}

/* Time counts also while it is not believed, so a slice that always has work is never believed. */
static bool may_go_first(struct listed_slice *slice, bool wants_to, int64_t weight, int64_t now) {
    int64_t ns = slice->first_at ? between(0, now - slice->first_at, LONGEST_LOOK_NS) : 0;
    slice->first_until = between(now - DEMAND_WINDOW_NS, slice->first_until, now + DISBELIEF_NS) +
                         wants_to * ns * WHOLE_CARD / later(1, weight);
    slice->first_at = wants_to ? now : 0;
    return wants_to && slice->first_until <= now;
}

static void note_rank(struct card_statuses *statuses, unsigned place,
                      const struct share_status *other, struct neighbours *seen, int64_t now) {
    const struct live_neighbour *listed = &statuses->live->listed[place];
    bool wants_to = other->goes_first && other->busy_until > now;
    if (listed->rank == statuses->live->rank)
        seen->first_beside += wants_to;
    else if (listed->rank > statuses->live->rank &&
             may_go_first(&statuses->listed[place], wants_to, listed->weight, now))
        seen->first_until = later(seen->first_until, other->busy_until);
}

struct neighbours read_statuses(struct card_statuses *statuses, uint32_t least_rank, int64_t now) {
    struct neighbours seen = {0};
    DIR *folder = opendir(statuses->path);
    unsigned entries = 0, unlisted_wanting = 0;
    for (struct dirent *entry; folder && entries++ < MOST_STATUSES && (entry = readdir(folder));) {
        struct share_status other;
        unsigned place = place_of(statuses, entry->d_name);
        uint32_t rank = place < MOST_LISTED ? statuses->live->listed[place].rank : 0;
        if (entry->d_name[0] == '.' || rank < least_rank ||
            !read_status(folder, entry->d_name, &other) || other.author == statuses->own->author)
            continue;
        seen.busy += other.busy_until > now;
        seen.staying += other.busy_until > now && other.busy_until < other.turn_ends;
        seen.ahead += other.waiting_until > now && is_ahead(&other, statuses->own);
        seen.busy_until = later(seen.busy_until, other.busy_until);
        seen.out_of_turn_ns += between(0, other.out_of_turn_ns, LONGEST_COUNT_NS);
        bool wants_card = later(other.busy_until, other.waiting_until) > now;
        if (place == MOST_LISTED)
            unlisted_wanting += wants_card;
        else if (wants_card)
            statuses->listed[place].wanted_at = now;
        if (rank)
            note_rank(statuses, place, &other, &seen, now);
    }
    if (folder)
        closedir(folder);
    if (!least_rank)
        statuses->unlisted_wanting = unlisted_wanting;
    return seen;
}

int64_t weight_of_neighbours(const struct card_statuses *statuses, int64_t own_weight,
                             int64_t now) {
    const struct live_gpu *live = statuses->live;
    int64_t weight = statuses->unlisted_wanting * (int64_t)(live->unlisted_weight ?: WHOLE_CARD);
    bool are_capped = !weight;
    for (unsigned place = 0; place < MOST_LISTED && live->listed[place].weight; place++) {
        if (statuses->listed[place].wanted_at > now - DEMAND_WINDOW_NS) {
            weight += live->listed[place].weight;
            are_capped &= live->listed[place].is_capped != 0;
        }
    }
    int64_t in_proportion = weight * WHOLE_CARD / (weight + own_weight);
    return are_capped ? earlier(weight, in_proportion) : in_proportion;
}
