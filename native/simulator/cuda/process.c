#include "process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api.h"
#include "cgroup_limits.h"
#include "checkpoint.h"
#include "mps.h"
#include "pools.h"
#include "sizes.h"

#define LAST_HOST_LOCATION 4
#define LEAKED_MIB 128

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static atomic_bool initialised, forked, is_held;
static const struct card *devices[MAX_GPUS];
static int device_count;
static struct machine *machine;
static struct mps_client mps;
static struct ledger accounts[2];

static void lock_even_if_held(void) {
    pthread_mutex_lock(&driver_lock);
}

void lock_driver(void) {
    lock_even_if_held();
    while (is_held)
        pthread_cond_wait(&released, &driver_lock);
}

void unlock_driver(void) {
    pthread_mutex_unlock(&driver_lock);
}

void hold_calls(bool holds) {
    lock_even_if_held();
    is_held = holds;
    pthread_cond_broadcast(&released);
    unlock_driver();
}

/* As on a GPU, the child of a process that has used CUDA cannot use it. */
static void after_fork_in_child(void) {
    initialised = is_held = false;
    forked = true;
    unlock_driver();
}

/* CUDA numbers the fastest card first, and NVML by PCI address. Here, larger means faster. */
static unsigned order_cards(const struct card *ordered[MAX_GPUS]) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    unsigned count = 0;
    for (unsigned i = 0; i < machine->card_count; i++) {
        if (machine->cards[i].parent == IN_MIG_MODE || machine->cards[i].is_absent)
            continue;
        unsigned at = count++;
        for (; !by_bus && at && ordered[at - 1]->total_mib < machine->cards[i].total_mib; at--)
            ordered[at] = ordered[at - 1];
        ordered[at] = &machine->cards[i];
    }
    return count;
}

static const struct card *named_card(const struct card **ordered, unsigned count, const char *name,
                                     size_t length) {
    char *end;
    unsigned long index = strtoul(name, &end, 10);
    if (end != name)
        return index < count ? ordered[index] : NULL;
    for (unsigned i = 0; length > strlen("GPU-") && i < count; i++)
        if (strncmp(ordered[i]->uuid_text, name, length) == 0)
            return ordered[i];
    return NULL;
}

/* CUDA_VISIBLE_DEVICES lists indexes or UUID prefixes, and ends at the first that names no card. */
static void choose_devices(void) {
    const struct card *ordered[MAX_GPUS];
    unsigned count = order_cards(ordered);
    if (mps_connect(&mps)) {
        ordered[0] = named_card(ordered, count, mps.uuid, strlen(mps.uuid));
        count = ordered[0] != NULL;
    }
    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    for (device_count = 0; device_count < (int)count; device_count++) {
        const struct card *card = ordered[device_count];
        if (names) {
            size_t length = strcspn(names, ",");
            card = named_card(ordered, count, names, length);
            names += length + (names[length] == ',');
        }
        if (!card)
            break;
        devices[device_count] = card;
    }
}

static void initialise(void) {
    if ((machine = follow_instances(machine_open())))
        choose_devices();
    if (!device_count)
        return;
    accounts[OWN_ACCOUNT] = accounts[UNATTRIBUTED] = machine->ledger;
    pthread_atfork(lock_even_if_held, unlock_driver, after_fork_in_child);
    initialised = true;
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(flags == 0);
    if (forked)
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_once(&once, initialise);
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult check_initialised(void) {
    if (is_held) {
        lock_driver();
        unlock_driver();
    }
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult check_device(CUdevice device) {
    TRY(check_initialised());
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    TRY(check_initialised());
    REQUIRE(count);
    *count = device_count;
    return CUDA_SUCCESS;
}

const struct card *card_of(CUdevice device) {
    return devices[device];
}

CUresult check_location(CUmemLocation location, CUdevice *device) {
    TRY(check_initialised());
    REQUIRE(location.type >= CU_LOCATION_DEVICE && location.type <= LAST_HOST_LOCATION);
    *device = location.type == CU_LOCATION_DEVICE ? location.id : ON_HOST;
    return location.type == CU_LOCATION_DEVICE ? check_device(location.id) : CUDA_SUCCESS;
}

static struct usage_account *account_on(enum account account, CUdevice device) {
    return &accounts[account].own->accounts[devices[device]->number];
}

static unsigned own_slot(void) {
    return (unsigned)(accounts[OWN_ACCOUNT].own - accounts[OWN_ACCOUNT].slots.file->slots);
}

static bool join(enum account account) {
    struct ledger *ledger = &accounts[account];
    ledger->own = slots_join(&ledger->slots, account == OWN_ACCOUNT ? (uint32_t)getpid() : 0);
    if (ledger->own && account == OWN_ACCOUNT) {
        machine->state->cgroups[own_slot()] = own_cgroup();
        machine->state->is_mps_client[own_slot()] = mps.thread_percent != 0;
        checkpoint_listen(own_slot(), own_runner().epoch);
    }
    return ledger->own;
}

/* The reservation counts in the cgroup's sum, so two contenders cannot both pass. */
static bool reserve(enum account account, CUdevice device, uint32_t mib) {
    uint64_t held_mib = (uint32_t)account_on(account, device)->charge;
    if (mps.memory_mib && account == OWN_ACCOUNT && held_mib + mib > mps.memory_mib)
        return false;
    struct budget budget = budget_of(devices[device]);
    if (!ledger_try_reserve(&accounts[account], budget, mib)) {
        if (account == OWN_ACCOUNT && mib <= budget.limit_mib)
            budget.limit_mib += clamp32(managed_mib(devices[device]));
        if (!ledger_reserve(&accounts[account], budget, mib))
            return false;
    }
    const struct machine_state *state = machine->state;
    const struct driver_limit *limit = state->limits_set && account == OWN_ACCOUNT
                                           ? limit_on(devices[device], state->cgroups[own_slot()])
                                           : NULL;
    if (!limit || state->faults & IGNORED_LIMITS ||
        cgroup_used_mib(devices[device], limit->cgroup) * MIB <= limit->hard_bytes)
        return true;
    account_settle(account_on(account, device), mib, 0);
    return false;
}

/* On a full card the driver first takes back what this process's pools keep idle. */
bool take_memory(enum account account, CUdevice device, uint32_t mib) {
    bool taken = (accounts[account].own || join(account)) &&
                 (reserve(account, device, mib) ||
                  (pools_give_back_idle(device) && reserve(account, device, mib)));
    if (taken)
        account_settle(account_on(account, device), mib, mib);
    return taken;
}

struct runner own_runner(void) {
    uint32_t epoch = accounts[OWN_ACCOUNT].own->accounts[0].stamp & STAMP_EPOCH;
    return (struct runner){.slot = own_slot(), .epoch = epoch, .mps_percent = mps.thread_percent};
}

/* Under MPS the server is the one process that an exclusive card takes. */
CUresult check_admitted(CUdevice device) {
    const struct card *card = devices[device];
    if (machine->state->compute_modes[card->number] != EXCLUSIVE_PROCESS || mps.thread_percent)
        return check_present(device);
    uint64_t own_mib =
        accounts[OWN_ACCOUNT].own ? (uint32_t)account_on(OWN_ACCOUNT, device)->charge : 0;
    bool is_taken = ledger_used_mib(&accounts[OWN_ACCOUNT], budget_of(card)) > own_mib;
    return is_taken ? CUDA_ERROR_DEVICE_UNAVAILABLE : check_present(device);
}

CUresult check_present(CUdevice device) {
    return is_lost(machine, devices[device]) ? CUDA_ERROR_DEVICE_UNAVAILABLE : CUDA_SUCCESS;
}

void give_back_memory(enum account account, CUdevice device, uint32_t mib) {
    if (mib)
        account_on(account, device)->charge -= mib;
}

void count_context(CUdevice device, int change) {
    account_on(OWN_ACCOUNT, device)->tallies[TALLY_CONTEXT] += (uint32_t)change;
    if (change > 0 && machine->state->faults & LEAK)
        machine->state->leaked_mib[devices[device]->number] += LEAKED_MIB;
}

bool may_checkpoint(void) {
    for (CUdevice device = 0; device < device_count; device++)
        if (is_instance(devices[device]))
            return false;
    return !mps.thread_percent;
}

struct holdings own_holdings(void) {
    struct holdings held = {0};
    for (CUdevice device = 0; device < device_count; device++) {
        held.all_mib += held.mib[device] = (uint32_t)account_on(OWN_ACCOUNT, device)->charge;
        held.contexts[device] = account_on(OWN_ACCOUNT, device)->tallies[TALLY_CONTEXT];
    }
    return held;
}

void leave_cards(void) {
    for (CUdevice device = 0; device < device_count; device++) {
        account_on(OWN_ACCOUNT, device)->tallies[TALLY_CONTEXT] = 0;
        account_on(OWN_ACCOUNT, device)->charge = 0;
    }
}

bool return_to_cards(const struct holdings *held) {
    for (CUdevice device = 0; device < device_count; device++) {
        uint32_t mib = held->mib[device];
        if (mib && (check_present(device) || !reserve(OWN_ACCOUNT, device, mib))) {
            leave_cards();
            return false;
        }
        account_settle(account_on(OWN_ACCOUNT, device), mib, mib);
        account_on(OWN_ACCOUNT, device)->tallies[TALLY_CONTEXT] = held->contexts[device];
    }
    return true;
}

bool resize_hidden(CUcontext context, int64_t change_mib) {
    if (change_mib > 0 && !take_memory(OWN_ACCOUNT, context->device, clamp32((uint64_t)change_mib)))
        return false;
    if (change_mib < 0)
        give_back_memory(OWN_ACCOUNT, context->device, (uint32_t)-change_mib);
    context->hidden_mib += (uint32_t)change_mib;
    return true;
}

uint64_t free_memory_bytes(CUdevice device) {
    const struct card *card = devices[device];
    uint64_t total_bytes = usable_mib(card) * MIB,
             free_bytes = left_of(total_bytes, used_mib(&accounts[OWN_ACCOUNT], card) * MIB);
    apply_own_limit(card, &total_bytes, &free_bytes);
    return free_bytes / BLOCK_BYTES * BLOCK_BYTES;
}
