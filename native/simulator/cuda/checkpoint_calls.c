/* The caller's side. It has no state, so a call goes on to its end if the caller dies. */
#include "api.h"
#include "checkpoint.h"
#include "holders.h"

#ifndef F_OFD_SETLKW
#define F_OFD_SETLKW 38
#endif
#define LOOK_NS (20 * MILLISECOND_NS)
#define LONGEST_TIMEOUT_MS (UINT32_MAX >> OPERATION_BITS)

static bool listens(const struct machine *machine, int fd, unsigned slot) {
    uint32_t epoch = machine->ledger.slots.file->slots[slot].accounts[0].stamp & STAMP_EPOCH;
    return epoch == machine->state->mailboxes[slot].epoch && slot_is_alive(fd, slot);
}

static unsigned slot_of_process(const struct machine *machine, int fd, uint32_t pid) {
    const struct slots *slots = &machine->ledger.slots;
    for (unsigned slot = 0, end = slots_to_read(slots); slot < end; slot++)
        if (listens(machine, fd, slot) && is_holder(pid, &slots->file->slots[slot]))
            return slot;
    return USAGE_SLOTS;
}

/* One request at a time: a later one waits, also if it only asks for the state. The turn ends with
 * the descriptor. */
static CUresult deliver(struct machine *machine, int fd, unsigned slot, uint32_t request) {
    struct mailbox *box = &machine->state->mailboxes[slot];
    struct flock turn = {.l_type = F_WRLCK,
                         .l_start = (char *)&machine->ledger.slots.file->slots[slot].pid -
                                    (char *)machine->ledger.slots.file,
                         .l_len = 1};
    fcntl(fd, F_OFD_SETLKW, &turn);
    for (uint32_t own = request, pending; listens(machine, fd, slot);) {
        if ((pending = box->request)) {
            wait_while(&box->request, pending, LOOK_NS);
        } else if (own) {
            box->request = own;
            own = 0;
            wake_all(&box->request);
        } else {
            return box->result;
        }
    }
    return CUDA_ERROR_OPERATING_SYSTEM;
}

static CUresult ask(int pid, uint32_t request, int *state) {
    struct machine *machine = machine_open();
    if (!machine || machine->state->driver_branch < FIRST_DRIVER_WITH_CHECKPOINTS)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(pid > 0);
    int fd = slots_reopen(&machine->ledger.slots);
    unsigned slot = slot_of_process(machine, fd, (uint32_t)pid);
    CUresult result =
        slot < USAGE_SLOTS ? deliver(machine, fd, slot, request) : CUDA_ERROR_NOT_INITIALIZED;
    close(fd);
    if (state && result == CUDA_SUCCESS)
        *state = (int)machine->state->mailboxes[slot].state;
    return result;
}

CUresult cuCheckpointProcessGetState(int pid, int *state) {
    REQUIRE(state);
    return ask(pid, GET_STATE, state);
}

CUresult cuCheckpointProcessLock(int pid, const unsigned *timeout_ms) {
    uint32_t ms = timeout_ms ? (uint32_t)smaller(*timeout_ms, LONGEST_TIMEOUT_MS) : 0;
    return ask(pid, LOCK | ms << OPERATION_BITS, NULL);
}

CUresult cuCheckpointProcessCheckpoint(int pid, void *arguments) {
    (void)arguments;
    return ask(pid, CHECKPOINT, NULL);
}

/* It needs persistence mode or an earlier `cuInit`, and a caller cannot count on the first. */
CUresult cuCheckpointProcessRestore(int pid, void *arguments) {
    (void)arguments;
    TRY(check_initialised());
    return ask(pid, RESTORE, NULL);
}

CUresult cuCheckpointProcessUnlock(int pid, void *arguments) {
    (void)arguments;
    return ask(pid, UNLOCK, NULL);
}
