#include "pinned.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api.h"

#define HOST_ALLOC_FLAGS 7u
#define HOST_REGISTER_FLAGS 15u
#define CLOSE_ON_EXEC 1u

/* Each is a file, because a file can say where its holes are. */
static struct pinned {
    struct pinned *next;
    char *address;
    size_t bytes;
    int fd;
} *all_pinned;

static CUresult pin(void **address, size_t bytes) {
    struct pinned *pinned = malloc(sizeof *pinned);
    int fd = (int)syscall(SYS_memfd_create, "pinned", CLOSE_ON_EXEC);
    void *mapped = pinned && fd >= 0 && ftruncate(fd, (off_t)bytes) == 0
                       ? mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    if (mapped == MAP_FAILED) {
        free(pinned);
        close(fd);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pinned = (struct pinned){all_pinned, mapped, bytes, fd};
    all_pinned = pinned;
    *address = mapped;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(address && bytes && flags <= HOST_ALLOC_FLAGS);
    return LOCKED(pin(address, bytes));
}

CUresult cuMemAllocHost_v2(void **address, size_t bytes) {
    return cuMemHostAlloc(address, bytes, 0);
}

static CUresult unpin(void *address) {
    for (struct pinned **link = &all_pinned, *pinned; (pinned = *link); link = &pinned->next)
        if (pinned->address == address) {
            *link = pinned->next;
            munmap(pinned->address, pinned->bytes);
            close(pinned->fd);
            free(pinned);
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeHost(void *address) {
    return LOCKED(unpin(address));
}

/* All host memory is within reach here, at its own address. */
CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(address && bytes && flags <= HOST_REGISTER_FLAGS);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address) {
    return cuMemHostRegister_v2(address, 1, 0);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *on_device, void *address, unsigned flags) {
    REQUIRE(on_device && !flags);
    *on_device = (uintptr_t)address;
    return cuMemHostRegister_v2(address, 1, 0);
}

bool is_untouched(const void *address, size_t bytes) {
    bool untouched = false;
    lock_driver();
    for (const struct pinned *pinned = all_pinned; pinned; pinned = pinned->next) {
        size_t offset = (uintptr_t)address - (uintptr_t)pinned->address;
        if (offset < pinned->bytes && bytes <= pinned->bytes - offset)
            untouched = lseek(pinned->fd, (off_t)offset, SEEK_DATA) < 0 && errno == ENXIO;
    }
    unlock_driver();
    return untouched;
}
