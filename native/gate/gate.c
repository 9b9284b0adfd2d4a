#include "gate.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "clock.h"
#include "core/folder.h"
#include "core/live_format.h"
#include "cuda_api.h"
#include "slots.h"

#define WAITING_PAUSE_NS (4 * MILLISECOND_NS)

static pthread_mutex_t joining = PTHREAD_MUTEX_INITIALIZER;
static struct slots slots;
static const struct live_page *page;
static struct usage_slot *_Atomic own;
static _Atomic uint32_t own_marks;

static void before_fork(void) {
    pthread_mutex_lock(&joining);
}

static void after_fork_in_parent(void) {
    pthread_mutex_unlock(&joining);
}

static void after_fork_in_child(void) {
    own = NULL;
    own_marks = 0;
    pthread_mutex_unlock(&joining);
}

static const char *take_slot(const char *self) {
    char path[PATH_MAX];
    const char *problem = NULL;
    if (!page) {
        void *mapped = NULL;
        locate(path, self, LIVE_PATH);
        problem = map_versioned_file(path, LIVE_MAGIC, sizeof *page, false, &mapped);
        page = mapped;
    }
    if (!problem && !slots.file) {
        locate(path, self, USAGE_PATH);
        problem = slots_open(&slots, path);
    }
    if (!problem && !(own = slots_join(&slots, (uint32_t)getpid())))
        problem = "the slice has too many GPU processes";
    return problem;
}

/* The slot is the gate's own, since the limiter takes one only for memory. */
static struct usage_slot *join(void) {
    static atomic_flag watching_forks = ATOMIC_FLAG_INIT, complained = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&watching_forks))
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
    const char *self = own_path();
    pthread_mutex_lock(&joining);
    const char *problem = own ? NULL : take_slot(self);
    pthread_mutex_unlock(&joining);
    if (problem && !atomic_flag_test_and_set(&complained))
        dprintf(STDERR_FILENO, "aliquot: GPU calls are refused: the gate: %s\n", problem);
    return own;
}

/* Only a change matters, so an update may be lost. */
static void bump(_Atomic uint32_t *counter) {
    uint32_t seen = atomic_load_explicit(counter, memory_order_relaxed);
    atomic_store_explicit(counter, seen + 1, memory_order_relaxed);
}

/* It counts itself in before it reads the gate, and the agent shuts the gate before it reads the
 * counts. So at least one of them sees the other. */
static void pass(struct usage_slot *slot) {
    for (slot->calls_under_way++; page->is_shut; slot->calls_under_way++) {
        slot->calls_under_way--;
        do {
            bump(&slots.file->wishes);
            sleep_ns(WAITING_PAUSE_NS);
        } while (page->is_shut);
    }
    bump(&slots.file->calls);
}

static CUresult not_found(void) {
    return CUDA_ERROR_NOT_FOUND;
}

static CUresult not_permitted(void) {
    return CUDA_ERROR_NOT_PERMITTED;
}

struct passage gate_enter(struct entry *entry) {
    void *function = entry->function;
    if (!function) {
        entry->traits = traits_of(entry->name);
        if (!(entry->function = function = function_behind(entry->name)))
            return (struct passage){(void *)not_found, NULL};
    }
    uint32_t traits = entry->traits;
    struct usage_slot *slot = own;
    if (!slot && traits & ONLY_ASKS)
        return (struct passage){function, NULL};
    if (!slot && !(slot = join()))
        return (struct passage){(void *)not_permitted, NULL};
    pass(slot);
    uint32_t marks = own_marks | (traits & ~ONLY_ASKS);
    if (marks)
        slot->marks |= marks;
    return (struct passage){function, slot};
}

void gate_leave(struct usage_slot *slot) {
    if (slot) {
        bump(&slots.file->calls);
        slot->calls_under_way--;
    }
}

void gate_mark(uint32_t marks) {
    own_marks |= marks;
}
