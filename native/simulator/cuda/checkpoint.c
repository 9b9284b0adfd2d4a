/* The target's side. */
#include "checkpoint.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "host_copy.h"
#include "work.h"

/* 32 GiB in 15.1 s and in 5.8 s. These are assumed, and were not measured. */
#define PARK_MIB_PER_SECOND 2170
#define RESTORE_MIB_PER_SECOND 5650

static struct mailbox *box;
static struct holdings held;
static bool is_spoilt; /* by a restore that failed */

static uint32_t faults(void) {
    return machine_open()->state->faults;
}

static void take_time(int64_t began, const char *variable, int64_t usual_rate) {
    int64_t rate = later(1, getenv(variable) ? atoi(getenv(variable)) : usual_rate);
    int64_t end = began + (int64_t)held.all_mib * SECOND_NS / rate;
    while (now_ns() < end)
        sleep_ns(later(1, end - now_ns()));
}

/* It waits for the work that has been submitted. */
static CUresult lock(uint32_t timeout_ms) {
    if (!may_checkpoint())
        return CUDA_ERROR_NOT_SUPPORTED;
    int64_t deadline = timeout_ms ? now_ns() + timeout_ms * MILLISECOND_NS : INT64_MAX;
    hold_calls(true);
    while (!work_is_done()) {
        if (now_ns() > deadline) {
            hold_calls(false);
            return CUDA_ERROR_NOT_READY;
        }
        sleep_ns(MILLISECOND_NS);
    }
    box->state = LOCKED;
    return CUDA_SUCCESS;
}

static CUresult checkpoint(void) {
    int64_t began = now_ns();
    held = own_holdings();
    if (faults() & CHECKPOINT_FAILS)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (!host_copy_make(held.all_mib * MIB)) {
        box->state = FAILED;
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    take_time(began, "ALIQUOT_SIM_PARK_MIB_PER_SECOND", PARK_MIB_PER_SECOND);
    leave_cards();
    box->state = CHECKPOINTED;
    return CUDA_SUCCESS;
}

static CUresult restore(void) {
    int64_t began = now_ns();
    if (is_spoilt)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if ((is_spoilt = faults() & RESTORE_FAILS || !return_to_cards(&held)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    host_copy_return();
    take_time(began, "ALIQUOT_SIM_RESTORE_MIB_PER_SECOND", RESTORE_MIB_PER_SECOND);
    box->state = LOCKED;
    return CUDA_SUCCESS;
}

static CUresult carry_out(enum operation operation, uint32_t timeout_ms) {
    static const uint32_t from[] = {
        [LOCK] = RUNNING, [CHECKPOINT] = LOCKED, [RESTORE] = CHECKPOINTED, [UNLOCK] = LOCKED};
    if (operation == GET_STATE)
        return CUDA_SUCCESS;
    if (operation > UNLOCK || box->state != from[operation])
        return CUDA_ERROR_ILLEGAL_STATE;
    while (operation == CHECKPOINT && faults() & CHECKPOINT_HANGS)
        sleep_ns(10 * MILLISECOND_NS);
    if (operation != UNLOCK)
        return operation == LOCK      ? lock(timeout_ms)
               : operation == RESTORE ? restore()
                                      : checkpoint();
    box->state = RUNNING;
    hold_calls(false);
    return CUDA_SUCCESS;
}

static void *serve(void *unused) {
    for (uint32_t request;;) {
        while (!(request = box->request))
            wait_while(&box->request, 0, 0);
        box->result = carry_out(request & ((1u << OPERATION_BITS) - 1), request >> OPERATION_BITS);
        box->request = 0;
        wake_all(&box->request);
    }
    return unused;
}

void checkpoint_listen(unsigned slot, uint32_t epoch) {
    box = &machine_open()->state->mailboxes[slot];
    box->request = 0;
    box->state = RUNNING;
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, serve, NULL) == 0)
        box->epoch = epoch;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
