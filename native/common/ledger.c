#include "ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "sizes.h"

#ifndef F_OFD_SETLK /* Linux has had these since 3.15; glibc 2.17's headers are older. */
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

#define REFUSAL_LOCK_OFFSET 0
/* A stopped process can keep the lock or a reservation for ever, so every wait is bounded. */
#define PATIENCE_NS INT64_C(1000000000)
#define PAUSE_NS 50000

struct totals {
    uint64_t held, asked;
};

static uint64_t asking(uint32_t mib) {
    return (uint64_t)mib << 32;
}

static unsigned slots_to_read(const struct ledger *ledger) {
    return (unsigned)smaller(atomic_load(&ledger->file->slots_ever_used), USAGE_SLOTS);
}

static off_t slot_offset(unsigned slot) {
    return (off_t)(offsetof(struct usage_file, slots) + slot * sizeof(struct usage_slot));
}

static bool set_lock(int fd, off_t offset, short type) {
    struct flock lock = {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* In doubt a slot counts as alive: that can refuse too much, but never allow too much. */
static bool slot_is_alive(int fd, unsigned slot) {
    struct flock lock = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot_offset(slot), .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* No descriptor is kept between calls, because programs close the ones they do not know. */
static int reopen(const struct ledger *ledger) {
    return open(ledger->path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
}

static const char *map_file(struct ledger *ledger, int fd) {
    struct stat status;
    struct {
        char magic[8];
        uint32_t version;
    } head;
    if (fstat(fd, &status) != 0 || pread(fd, &head, sizeof head, 0) != sizeof head ||
        memcmp(head.magic, USAGE_MAGIC, sizeof head.magic) != 0)
        return "it is not a Usage file";
    if (head.version != USAGE_VERSION)
        return "its version is unknown";
    if (status.st_size < (off_t)sizeof(struct usage_file))
        return "it is cut short";
    void *file = mmap(NULL, sizeof(struct usage_file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED)
        return strerror(errno);
    ledger->file = file;
    return NULL;
}

const char *ledger_open(struct ledger *ledger, const char *path) {
    snprintf(ledger->path, sizeof ledger->path, "%s", path);
    int fd = reopen(ledger);
    if (fd < 0)
        return strerror(errno);
    const char *problem = map_file(ledger, fd);
    close(fd);
    return problem;
}

uint64_t own_pid_namespace(void) {
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

static void clear_slot(struct usage_slot *slot) {
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        atomic_store(&slot->charges[gpu], 0);
}

/* A mapping keeps the descriptor's locks after it is closed, and children do not inherit it. */
static bool pin_locks(int fd) {
    void *pin = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (pin == MAP_FAILED)
        return false;
    if (madvise(pin, 1, MADV_DONTFORK) == 0)
        return true;
    munmap(pin, 1);
    return false;
}

bool ledger_join(struct ledger *ledger, uint32_t pid) {
    int fd = reopen(ledger);
    if (fd < 0)
        return false;
    unsigned index = 0;
    while (index < USAGE_SLOTS && !set_lock(fd, slot_offset(index), F_WRLCK))
        index++;
    if (index < USAGE_SLOTS) {
        struct usage_slot *slot = &ledger->file->slots[index];
        clear_slot(slot);
        atomic_store(&slot->pid, pid);
        atomic_store(&slot->pid_namespace, own_pid_namespace());
        uint32_t seen = atomic_load(&ledger->file->slots_ever_used);
        while (seen <= index &&
               !atomic_compare_exchange_weak(&ledger->file->slots_ever_used, &seen, index + 1)) {
        }
        if (pin_locks(fd))
            ledger->own = slot;
    }
    close(fd);
    return ledger->own != NULL;
}

static struct totals sum_slots(const struct ledger *ledger, unsigned gpu) {
    struct totals totals = {0, 0};
    for (unsigned slot = 0, end = slots_to_read(ledger); slot < end; slot++) {
        uint64_t charge = atomic_load(&ledger->file->slots[slot].charges[gpu]);
        totals.held += (uint32_t)charge;
        totals.asked += charge >> 32;
    }
    return totals;
}

/* Of two rivals that both publish before they sum, at least one sees the other. */
bool ledger_try_reserve(struct ledger *ledger, unsigned gpu, uint32_t mib, uint32_t limit_mib) {
    if (mib > limit_mib)
        return false;
    atomic_fetch_add(&ledger->own->charges[gpu], asking(mib));
    struct totals totals = sum_slots(ledger, gpu);
    if (totals.held + totals.asked <= limit_mib)
        return true;
    atomic_fetch_sub(&ledger->own->charges[gpu], asking(mib));
    return false;
}

static void clear_dead_slots(const struct ledger *ledger, int fd, unsigned gpu) {
    for (unsigned index = 0, end = slots_to_read(ledger); index < end; index++) {
        struct usage_slot *slot = &ledger->file->slots[index];
        if (atomic_load(&slot->charges[gpu]) && set_lock(fd, slot_offset(index), F_WRLCK)) {
            clear_slot(slot);
            set_lock(fd, slot_offset(index), F_UNLCK);
        }
    }
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static bool pause_before(int64_t deadline) {
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    return now_ns() < deadline;
}

/* Refused callers queue on one lock, so that two of them cannot keep refusing each other. */
static bool reserve_in_turn(struct ledger *ledger, int fd, unsigned gpu, uint32_t mib,
                            uint32_t limit_mib) {
    int64_t deadline = now_ns() + PATIENCE_NS;
    while (!set_lock(fd, REFUSAL_LOCK_OFFSET, F_WRLCK) && pause_before(deadline)) {
    }
    bool reserved = false;
    do {
        clear_dead_slots(ledger, fd, gpu);
        if (sum_slots(ledger, gpu).held + mib > limit_mib)
            break;
        reserved = ledger_try_reserve(ledger, gpu, mib, limit_mib);
    } while (!reserved && pause_before(deadline));
    set_lock(fd, REFUSAL_LOCK_OFFSET, F_UNLCK);
    return reserved;
}

bool ledger_reserve(struct ledger *ledger, unsigned gpu, uint32_t mib, uint32_t limit_mib) {
    if (ledger_try_reserve(ledger, gpu, mib, limit_mib))
        return true;
    int fd = mib <= limit_mib ? reopen(ledger) : -1;
    if (fd < 0)
        return false;
    bool reserved = reserve_in_turn(ledger, fd, gpu, mib, limit_mib);
    close(fd);
    return reserved;
}

void ledger_settle(struct ledger *ledger, unsigned gpu, uint32_t reserved_mib, uint32_t kept_mib) {
    atomic_fetch_add(&ledger->own->charges[gpu], kept_mib - asking(reserved_mib));
}

void ledger_release(struct ledger *ledger, unsigned gpu, uint32_t mib) {
    atomic_fetch_sub(&ledger->own->charges[gpu], mib);
}

static uint32_t living_charge(const struct ledger *ledger, int fd, unsigned index, unsigned gpu) {
    const struct usage_slot *slot = &ledger->file->slots[index];
    uint32_t mib = (uint32_t)atomic_load(&slot->charges[gpu]);
    return mib && (slot == ledger->own || slot_is_alive(fd, index)) ? mib : 0;
}

unsigned ledger_holders(const struct ledger *ledger, unsigned gpu,
                        struct ledger_holder holders[USAGE_SLOTS]) {
    unsigned count = 0;
    int fd = reopen(ledger);
    for (unsigned index = 0, end = slots_to_read(ledger); index < end; index++) {
        const struct usage_slot *slot = &ledger->file->slots[index];
        uint32_t mib = living_charge(ledger, fd, index, gpu);
        if (mib)
            holders[count++] = (struct ledger_holder){slot->pid_namespace, slot->pid, mib};
    }
    if (fd >= 0)
        close(fd);
    return count;
}

uint64_t ledger_used_mib(const struct ledger *ledger, unsigned gpu) {
    uint64_t used = 0;
    int fd = reopen(ledger);
    for (unsigned index = 0, end = slots_to_read(ledger); index < end; index++)
        used += living_charge(ledger, fd, index, gpu);
    if (fd >= 0)
        close(fd);
    return used;
}
