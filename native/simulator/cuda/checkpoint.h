/* The checkpoint calls. As in NVIDIA's driver, a thread of the target's own does the work. */
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock.h"
#include "process.h"

/* As `CUprocessState`. */
enum { RUNNING, LOCKED, CHECKPOINTED, FAILED };

/* A request has one of these in its low bits, and Lock's time-out in ms above them. */
enum operation { GET_STATE = 1, LOCK, CHECKPOINT, RESTORE, UNLOCK };
#define OPERATION_BITS 3

/* Once the process has a slot. */
void checkpoint_listen(unsigned slot, uint32_t epoch);

/* `ns` is under a second, or 0 for no end. */
static inline void wait_while(_Atomic uint32_t *word, uint32_t value, long ns) {
    syscall(SYS_futex, word, FUTEX_WAIT, value, ns ? &(struct timespec){0, ns} : NULL, NULL, 0);
}

static inline void wake_all(_Atomic uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
