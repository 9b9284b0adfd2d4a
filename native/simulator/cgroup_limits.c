#include "cgroup_limits.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FNV_OFFSET UINT64_C(14695981039346656037)
#define FNV_PRIME UINT64_C(1099511628211)

/* Of a path's last part; 0 if that is empty. */
static uint64_t name_hash(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    uint64_t hash = *name ? FNV_OFFSET : 0;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
    return hash;
}

bool cgroup_at(const char *folder, struct cgroup_id *id) {
    struct stat status;
    bool found = stat(folder, &status) == 0 && S_ISDIR(status.st_mode);
    *id = (struct cgroup_id){name_hash(folder), found ? status.st_ino : 0};
    return found;
}

struct cgroup_id own_cgroup(void) {
    char line[PATH_MAX];
    struct cgroup_id id = {0, 0};
    FILE *file = fopen("/proc/thread-self/cgroup", "re");
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        if (strcmp(line, "0::/") == 0)
            cgroup_at("/sys/fs/cgroup/", &id);
        else if (strncmp(line, "0::/", strlen("0::/")) == 0)
            id.name_hash = name_hash(line);
    }
    if (file)
        fclose(file);
    return id;
}

static bool is_same(struct cgroup_id one, struct cgroup_id other) {
    return (one.name_hash && one.name_hash == other.name_hash) ||
           (one.inode && one.inode == other.inode);
}

struct driver_limit *limit_on(const struct card *card, struct cgroup_id cgroup) {
    struct machine_state *state = machine_open()->state;
    for (unsigned i = 0, end = (unsigned)smaller(state->limits_set, LIMITS_KEPT); i < end; i++)
        if (state->limits[i].gpu == card->number && is_same(state->limits[i].cgroup, cgroup))
            return &state->limits[i];
    return NULL;
}

/* Managed memory is in slots without a PID, and is not counted. */
uint64_t cgroup_used_mib(const struct card *card, struct cgroup_id cgroup) {
    const struct machine *machine = machine_open();
    const struct slots *slots = &machine->ledger.slots;
    int fd = slots_reopen(slots);
    uint64_t mib = 0;
    for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
        uint64_t charge = slots->file->slots[index].accounts[card->number].charge;
        if (charge && slots->file->slots[index].pid &&
            is_same(machine->state->cgroups[index], cgroup) && slot_is_alive(fd, index))
            mib += (uint32_t)charge + (charge >> 32);
    }
    close(fd);
    return mib;
}

bool apply_own_limit(const struct card *card, uint64_t *total_bytes, uint64_t *free_bytes) {
    const struct driver_limit *limit =
        machine_open()->state->limits_set ? limit_on(card, own_cgroup()) : NULL;
    if (!limit || limit->hard_bytes > *total_bytes)
        return false;
    *total_bytes = limit->hard_bytes;
    uint64_t used_bytes = cgroup_used_mib(card, limit->cgroup) * MIB;
    *free_bytes = smaller(*free_bytes, left_of(limit->hard_bytes, used_bytes));
    return true;
}
