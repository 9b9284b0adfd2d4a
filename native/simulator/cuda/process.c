#include "process.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "api.h"
#include "sizes.h"

static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool initialised, forked;
static const struct card *devices[MAX_GPUS];
static int device_count;
static struct ledger accounts[2];

void lock_driver(void) {
    pthread_mutex_lock(&driver_lock);
}

void unlock_driver(void) {
    pthread_mutex_unlock(&driver_lock);
}

/* As on a GPU, the child of a process that has used CUDA cannot use it. */
static void after_fork_in_child(void) {
    initialised = false;
    forked = true;
    unlock_driver();
}

/* CUDA numbers the fastest card first, and NVML by PCI address. Here, larger means faster. */
static void order_cards(const struct machine *machine, const struct card *ordered[MAX_GPUS]) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    for (unsigned i = 0; i < machine->card_count; i++) {
        unsigned at = i;
        for (; !by_bus && at && ordered[at - 1]->total_mib < machine->cards[i].total_mib; at--)
            ordered[at] = ordered[at - 1];
        ordered[at] = &machine->cards[i];
    }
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
static void choose_devices(const struct machine *machine) {
    const struct card *ordered[MAX_GPUS];
    order_cards(machine, ordered);
    const char *names = getenv("CUDA_VISIBLE_DEVICES");
    for (device_count = 0; device_count < (int)machine->card_count; device_count++) {
        const struct card *card = ordered[device_count];
        if (names) {
            size_t length = strcspn(names, ",");
            card = named_card(ordered, machine->card_count, names, length);
            names += length + (names[length] == ',');
        }
        if (!card)
            break;
        devices[device_count] = card;
    }
}

static void initialise(void) {
    struct machine *machine = machine_open();
    if (machine)
        choose_devices(machine);
    if (!device_count)
        return;
    accounts[OWN_ACCOUNT] = accounts[UNATTRIBUTED] = machine->ledger;
    pthread_atfork(lock_driver, unlock_driver, after_fork_in_child);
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

bool take_memory(enum account account, CUdevice device, uint32_t mib) {
    struct ledger *ledger = &accounts[account];
    const struct card *card = devices[device];
    if (!ledger->own && !ledger_join(ledger, account == OWN_ACCOUNT ? (uint32_t)getpid() : 0))
        return false;
    if (!ledger_reserve(ledger, card->number, mib, usable_mib(card)))
        return false;
    ledger_settle(ledger, card->number, mib, mib);
    return true;
}

void give_back_memory(enum account account, CUdevice device, uint32_t mib) {
    ledger_release(&accounts[account], devices[device]->number, mib);
}

uint64_t free_memory_bytes(CUdevice device) {
    const struct card *card = devices[device];
    return left_of(usable_mib(card), ledger_used_mib(&accounts[OWN_ACCOUNT], card->number)) * MIB;
}
