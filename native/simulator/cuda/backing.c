#include "backing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api.h"
#include "blocks.h"

#define CLOSE_ON_EXEC 1

/* Stands after the contents in their file. */
struct label {
    CUuuid card;
    unsigned slot;
    int handle_types;
};

struct backing *all_backings;

struct backing *backing_create(CUdevice device, uint64_t bytes, enum account account) {
    struct backing *backing = malloc(sizeof *backing);
    if (!backing || (account != NO_ACCOUNT && !take_memory(account, device, blocks_mib(bytes)))) {
        free(backing);
        return NULL;
    }
    *backing = (struct backing){.next = all_backings,
                                .link = &all_backings,
                                .references = 1,
                                .device = device,
                                .bytes = round_up(bytes, BLOCK_BYTES),
                                .account = account,
                                .contents_fd = -1,
                                .lock_fd = -1};
    if (all_backings)
        all_backings->link = &backing->next;
    all_backings = backing;
    return backing;
}

static void leave_account(struct backing *backing) {
    if (backing->account != NO_ACCOUNT)
        give_back_memory(backing->account, backing->device, blocks_mib(backing->bytes));
    backing->account = NO_ACCOUNT;
}

void backing_drop(struct backing *backing) {
    if (--backing->references)
        return;
    if ((*backing->link = backing->next))
        backing->next->link = backing->link;
    blocks_release(backing);
    leave_account(backing);
    if (backing->contents)
        munmap(backing->contents, backing->bytes);
    if (backing->contents_fd >= 0) {
        close(backing->contents_fd);
        close(backing->lock_fd);
    }
    free(backing);
}

char *backing_contents(struct backing *backing) {
    if (backing->contents)
        return backing->contents;
    const int access = PROT_READ | PROT_WRITE;
    char *padded = mmap(NULL, backing->bytes + BLOCK_BYTES, access,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (padded == MAP_FAILED)
        return NULL;
    uint64_t lead = round_up((uintptr_t)padded, BLOCK_BYTES) - (uintptr_t)padded;
    if (lead)
        munmap(padded, lead);
    munmap(padded + lead + backing->bytes, BLOCK_BYTES - lead);
    if (backing->contents_fd >= 0)
        mmap(padded + lead, backing->bytes, access, MAP_SHARED | MAP_FIXED, backing->contents_fd,
             0);
    return backing->contents = padded + lead;
}

void backing_migrate(struct backing *backing, CUdevice device) {
    leave_account(backing);
    if (device != ON_HOST && take_memory(UNATTRIBUTED, device, blocks_mib(backing->bytes))) {
        backing->device = device;
        backing->account = UNATTRIBUTED;
    }
}

/* Pages of zeroes stay holes. */
static bool move_contents_to(int fd, struct backing *backing) {
    static const char zeroes[PAGE_BYTES];
    for (uint64_t at = 0; backing->contents && at < backing->bytes; at += PAGE_BYTES)
        if (memcmp(backing->contents + at, zeroes, PAGE_BYTES) != 0 &&
            pwrite(fd, backing->contents + at, PAGE_BYTES, (off_t)at) != PAGE_BYTES)
            return false;
    if (backing->contents)
        munmap(backing->contents, backing->bytes);
    backing->contents = NULL;
    return true;
}

CUresult backing_share(struct backing *backing) {
    if (backing->contents_fd >= 0)
        return CUDA_SUCCESS;
    if (backing->device == ON_HOST)
        return CUDA_ERROR_NOT_SUPPORTED;
    const struct slots *slots = &machine_open()->ledger.slots;
    const struct card *card = card_of(backing->device);
    int contents_fd = (int)syscall(SYS_memfd_create, "simulated GPU memory", CLOSE_ON_EXEC);
    int lock_fd = slots_reopen(slots);
    struct label label = {card->uuid, slots_claim(slots, lock_fd, (uint32_t)getpid()),
                          backing->handle_types};
    if (label.slot == USAGE_SLOTS ||
        pwrite(contents_fd, &label, sizeof label, (off_t)backing->bytes) != sizeof label ||
        !blocks_flatten(backing) || !move_contents_to(contents_fd, backing)) {
        close(contents_fd);
        close(lock_fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    slots->file->slots[label.slot].accounts[card->number].charge = blocks_mib(backing->bytes);
    slot_lock(lock_fd, label.slot, F_RDLCK);
    leave_account(backing);
    backing->contents_fd = contents_fd;
    backing->lock_fd = lock_fd;
    return CUDA_SUCCESS;
}

static CUdevice device_with(const CUuuid *uuid) {
    for (CUdevice device = 0; check_device(device) == CUDA_SUCCESS; device++)
        if (memcmp(&card_of(device)->uuid, uuid, sizeof *uuid) == 0)
            return device;
    return ON_HOST;
}

CUresult backing_import(int contents_fd, struct backing **backing) {
    struct stat file;
    struct label label;
    off_t bytes = fstat(contents_fd, &file) == 0 ? file.st_size - (off_t)sizeof label : 0;
    bool valid = bytes > 0 && pread(contents_fd, &label, sizeof label, bytes) == sizeof label &&
                 device_with(&label.card) != ON_HOST;
    *backing = valid ? backing_create(device_with(&label.card), (uint64_t)bytes, NO_ACCOUNT) : NULL;
    if (!*backing) {
        close(contents_fd);
        return CUDA_ERROR_INVALID_VALUE;
    }
    (*backing)->is_flat = true;
    (*backing)->handle_types = label.handle_types;
    (*backing)->contents_fd = contents_fd;
    (*backing)->lock_fd = slots_reopen(&machine_open()->ledger.slots);
    slot_lock((*backing)->lock_fd, label.slot, F_RDLCK);
    return CUDA_SUCCESS;
}
