#include "compute/share_status.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

#define MOST_STATUSES 256
#define LONGEST_COUNT_NS (INT64_MAX / MOST_STATUSES)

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

struct neighbours read_statuses(const char *path, const struct share_status *own, int64_t now) {
    struct neighbours seen = {0};
    DIR *folder = opendir(path);
    unsigned entries = 0;
    for (struct dirent *entry; folder && entries++ < MOST_STATUSES && (entry = readdir(folder));) {
        struct share_status other;
        if (entry->d_name[0] == '.' || !read_status(folder, entry->d_name, &other) ||
            other.author == own->author)
            continue;
        seen.busy += other.busy_until > now;
        seen.staying += other.busy_until > now && other.busy_until < other.turn_ends;
        seen.ahead += other.waiting_until > now && is_ahead(&other, own);
        seen.busy_until = later(seen.busy_until, other.busy_until);
        seen.out_of_turn_ns += between(0, other.out_of_turn_ns, LONGEST_COUNT_NS);
    }
    if (folder)
        closedir(folder);
    return seen;
}
