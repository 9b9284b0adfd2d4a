/* Opening another process's allocation. It stays on the card until both have let go. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api.h"
#include "heap.h"

struct ticket {
    int pid, contents_fd;
    uint64_t offset, bytes;
    uint64_t serial; /* tells apart allocations that had the same descriptor */
};

struct opened {
    struct opened *next;
    struct ticket ticket;
    CUdeviceptr address;
    unsigned references;
};

static struct opened *opened_list;

uint64_t opened_offset(const void *owner) {
    return ((const struct opened *)owner)->ticket.offset;
}

static uint64_t serial_of(int fd) {
    struct stat file;
    return fstat(fd, &file) == 0 ? file.st_ino : 0;
}

static CUresult issue(CUipcMemHandle *handle, CUdeviceptr address) {
    struct found found;
    TRY(heap_find(address, &found));
    REQUIRE(handle && !found.lodger.kind && found.memory_kind != MANAGED);
    TRY(backing_share(found.lodger.backing));
    int fd = found.lodger.backing->contents_fd;
    struct ticket ticket = {getpid(), fd, found.offset_in_backing, found.bytes, serial_of(fd)};
    *handle = (CUipcMemHandle){{0}};
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address) {
    return LOCKED(issue(handle, address));
}

/* The end of a context closes what it had open, and leaves the entry behind. */
static bool is_open(const struct opened *opened) {
    struct found found;
    return opened->references && heap_find(opened->address, &found) == CUDA_SUCCESS &&
           found.lodger.owner == opened;
}

static CUresult open_ticket(CUdeviceptr *address, struct ticket ticket, CUcontext context) {
    struct opened *opened = opened_list;
    while (opened && !(is_open(opened) && memcmp(&opened->ticket, &ticket, sizeof ticket) == 0))
        opened = opened->next;
    if (!opened) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket.pid, ticket.contents_fd);
        struct backing *backing;
        TRY(backing_import(open(path, O_RDWR | O_CLOEXEC), &backing));
        if (serial_of(backing->contents_fd) != ticket.serial ||
            !(opened = calloc(1, sizeof *opened))) {
            backing_drop(backing);
            return CUDA_ERROR_INVALID_VALUE;
        }
        *opened = (struct opened){.next = opened_list, .ticket = ticket};
        opened_list = opened;
        TRY(heap_lodge((struct lodger){backing, context, OPENED, opened}, ticket.bytes,
                       &opened->address));
    }
    opened->references++;
    *address = opened->address;
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    CUcontext context;
    struct ticket ticket;
    TRY(current_context(&context));
    REQUIRE(address && flags <= 1);
    memcpy(&ticket, &handle, sizeof ticket);
    return ticket.pid == getpid() ? CUDA_ERROR_INVALID_CONTEXT
                                  : LOCKED(open_ticket(address, ticket, context));
}
SAME_AS(cuIpcOpenMemHandle, cuIpcOpenMemHandle_v2);

static CUresult close_opened(CUdeviceptr address) {
    struct found found;
    TRY(heap_find(address, &found));
    REQUIRE(found.lodger.kind == OPENED && found.base == address);
    return --((struct opened *)found.lodger.owner)->references ? CUDA_SUCCESS : heap_free(address);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
    return LOCKED(close_opened(address));
}
