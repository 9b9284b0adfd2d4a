/* A Usage file's slots, and which of them are alive. Where the file system allows it, no
 * descriptor is kept between calls, because programs close the ones they do not know. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>

#include "sizes.h"
#include "usage_format.h"

struct slots {
    char path[PATH_MAX];
    struct usage_file *file;
};

/* Returns NULL, or why the file cannot be used. */
const char *map_versioned_file(const char *path, const char *magic, size_t bytes, bool writable,
                               void **mapping);
const char *slots_open(struct slots *slots, const char *path);
int slots_reopen(const struct slots *slots);

static inline unsigned slots_to_read(const struct slots *slots) {
    return (unsigned)smaller(atomic_load(&slots->file->slots_ever_used), USAGE_SLOTS);
}

/* Takes a slot for as long as `fd`'s open file lives. USAGE_SLOTS if there is none. */
unsigned slots_claim(const struct slots *slots, int fd, uint32_t pid);

/* Takes one until this process exits or execs. The caller keeps `fork` out meanwhile. */
struct usage_slot *slots_join(const struct slots *slots, uint32_t pid);

bool slot_lock(int fd, unsigned index, short type);
bool slot_is_alive(int fd, unsigned index);
void slot_clear_if_dead(const struct slots *slots, int fd, unsigned index);

/* Locks that belong to no slot. */
enum header_lock { OF_THE_REFUSED, OF_NEW_CONTEXTS };
bool slots_lock_header(int fd, enum header_lock queue, short type);

uint64_t own_pid_namespace(void);
