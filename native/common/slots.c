#include "slots.h"

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef F_OFD_SETLK /* Linux has had these since 3.15; glibc 2.17's headers are older. */
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

static const char *check_head(int fd, const char *magic, size_t bytes) {
    struct stat status;
    struct {
        char magic[8];
        uint32_t version;
    } head;
    if (fstat(fd, &status) != 0 || pread(fd, &head, sizeof head, 0) != sizeof head ||
        memcmp(head.magic, magic, sizeof head.magic) != 0)
        return "it is not one of aliquot's files";
    if (head.version != USAGE_VERSION)
        return "its version is unknown";
    return status.st_size < (off_t)bytes ? "it is cut short" : NULL;
}

const char *map_versioned_file(const char *path, const char *magic, size_t bytes, bool writable,
                               void **mapping) {
    int fd = open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return strerror(errno);
    const char *problem = check_head(fd, magic, bytes);
    if (!problem) {
        void *file = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
        problem = file == MAP_FAILED ? strerror(errno) : NULL;
        if (!problem) {
            madvise(file, bytes, MADV_RANDOM); /* reading ahead would fill the file's holes */
            *mapping = file;
        }
    }
    close(fd);
    return problem;
}

const char *slots_open(struct slots *slots, const char *path) {
    snprintf(slots->path, sizeof slots->path, "%s", path);
    void *file = NULL;
    const char *problem = map_versioned_file(path, USAGE_MAGIC, sizeof *slots->file, true, &file);
    slots->file = file;
    return problem;
}

int slots_reopen(const struct slots *slots) {
    return open(slots->path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
}

static struct flock lock_at(size_t offset, short type) {
    return (struct flock){
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = 1};
}

static size_t slot_offset(unsigned index) {
    return offsetof(struct usage_file, slots) + index * sizeof(struct usage_slot);
}

bool slots_lock_header(int fd, enum header_lock queue, short type) {
    struct flock lock = lock_at(queue, type);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool slot_lock(int fd, unsigned index, short type) {
    struct flock lock = lock_at(slot_offset(index), type);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

/* In doubt a slot counts as alive: that can refuse too much, but never allow too much. */
bool slot_is_alive(int fd, unsigned index) {
    struct flock lock = lock_at(slot_offset(index), F_WRLCK);
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* The epoch goes first: a negative correction must not outlive the charge that it corrects. */
static void clear_slot(struct usage_slot *slot) {
    slot->calls_under_way = slot->marks = 0;
    for (struct usage_account *at = slot->accounts; at < slot->accounts + MAX_GPUS; at++) {
        at->stamp += STAMP_REVISION + 1;
        for (unsigned tally = 0; tally < TALLY_COUNT; tally++)
            at->tallies[tally] = 0;
        at->doubt_mib = 0;
        at->waiting_mib = 0;
        at->frees = 0;
        at->charge = 0;
    }
}

void slot_clear_if_dead(const struct slots *slots, int fd, unsigned index) {
    if (slot_lock(fd, index, F_WRLCK)) {
        clear_slot(&slots->file->slots[index]);
        slot_lock(fd, index, F_UNLCK);
    }
}

uint64_t own_pid_namespace(void) {
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

unsigned slots_claim(const struct slots *slots, int fd, uint32_t pid) {
    unsigned index = 0;
    while (index < USAGE_SLOTS && !slot_lock(fd, index, F_WRLCK))
        index++;
    if (index == USAGE_SLOTS)
        return index;
    struct usage_slot *slot = &slots->file->slots[index];
    clear_slot(slot);
    slot->pid = pid;
    slot->pid_namespace = own_pid_namespace();
    uint32_t seen = slots->file->slots_ever_used;
    while (seen <= index &&
           !atomic_compare_exchange_weak(&slots->file->slots_ever_used, &seen, index + 1)) {
    }
    return index;
}

/* A mapping keeps the descriptor's locks after it is closed, and children do not inherit it. */
static void *pin_locks(int fd) {
    void *pin = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
    if (pin == MAP_FAILED)
        return NULL;
    if (madvise(pin, 1, MADV_DONTFORK) == 0)
        return pin;
    munmap(pin, 1);
    return NULL;
}

/* Not on overlayfs, where a mapping holds only the file underneath. The trial uses the second byte
 * of a slot that `fd` holds. */
static bool pins_hold(const struct slots *slots, int fd, unsigned index) {
    struct flock lock = lock_at(slot_offset(index) + 1, F_WRLCK);
    int trial = slots_reopen(slots);
    if (trial < 0)
        return false;
    void *pin = fcntl(trial, F_OFD_SETLK, &lock) == 0 ? pin_locks(trial) : NULL;
    close(trial);
    if (!pin)
        return false;
    bool holds = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    munmap(pin, 1);
    return holds;
}

struct usage_slot *slots_join(const struct slots *slots, uint32_t pid) {
    int fd = slots_reopen(slots);
    if (fd < 0)
        return NULL;
    unsigned index = slots_claim(slots, fd, pid);
    if (index == USAGE_SLOTS || (pins_hold(slots, fd, index) && pin_locks(fd)))
        close(fd);
    return index < USAGE_SLOTS ? &slots->file->slots[index] : NULL;
}
