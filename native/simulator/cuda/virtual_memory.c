/* Physical memory by handle. A handle is its backing's address. */
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "api.h"
#include "heap.h"

static struct backing *backing_of(CUmemHandle handle) {
    return (struct backing *)(uintptr_t)handle;
}

static bool is_whole_blocks(uint64_t bytes) {
    return bytes && bytes % BLOCK_BYTES == 0;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       int option) {
    TRY(check_initialised());
    REQUIRE(bytes && properties && (option == 0 || option == 1));
    *bytes = BLOCK_BYTES;
    return CUDA_SUCCESS;
}

static CUresult reserve(CUdeviceptr *address, uint64_t bytes) {
    return (*address = heap_reserve_addresses(bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             uint64_t flags) {
    (void)hint;
    REQUIRE(address && is_whole_blocks(bytes) && alignment <= BLOCK_BYTES && !flags);
    return LOCKED(reserve(address, bytes));
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    REQUIRE(is_whole_blocks(address) && is_whole_blocks(bytes));
    return LOCKED((heap_return_addresses(address, bytes), CUDA_SUCCESS));
}

static CUresult create(CUmemHandle *handle, CUdevice device, uint64_t bytes, int handle_types) {
    struct backing *backing =
        backing_create(device, bytes, device == ON_HOST ? NO_ACCOUNT : OWN_ACCOUNT);
    if (!backing)
        return CUDA_ERROR_OUT_OF_MEMORY;
    backing->handle_types = handle_types;
    *handle = (uintptr_t)backing;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     uint64_t flags) {
    CUdevice device;
    TRY(check_initialised());
    REQUIRE(handle && properties && properties->head.type == CU_ALLOCATION_PINNED &&
            is_whole_blocks(bytes) && !flags);
    TRY(check_location(properties->head.location, &device));
    return LOCKED(create(handle, device, bytes, properties->head.handle_types));
}

CUresult cuMemRelease(CUmemHandle handle) {
    REQUIRE(handle);
    return LOCKED((backing_drop(backing_of(handle)), CUDA_SUCCESS));
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemHandle handle) {
    REQUIRE(properties && handle);
    const struct backing *backing = backing_of(handle);
    CUmemLocation location = {CU_LOCATION_DEVICE, backing->device};
    if (backing->device == ON_HOST)
        location = (CUmemLocation){CU_LOCATION_HOST, 0};
    *properties =
        (CUmemAllocationProp){.head = {CU_ALLOCATION_PINNED, backing->handle_types, location}};
    return CUDA_SUCCESS;
}

static CUresult map(CUdeviceptr address, uint64_t bytes, struct backing *backing) {
    backing->references++;
    return heap_lodge_at((struct lodger){backing, NULL, MAPPED, NULL}, bytes, address);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemHandle handle,
                  uint64_t flags) {
    REQUIRE(handle && is_whole_blocks(address) && is_whole_blocks(bytes) && !offset && !flags);
    REQUIRE(bytes <= backing_of(handle)->bytes);
    return LOCKED(map(address, bytes, backing_of(handle)));
}

/* The range must be made of whole mappings, with no gap. */
static CUresult walk_mappings(CUdeviceptr address, uint64_t bytes, bool unmap) {
    REQUIRE(bytes);
    struct found found;
    for (CUdeviceptr at = address; at < address + bytes; at += found.bytes) {
        TRY(heap_find(at, &found));
        REQUIRE(found.lodger.kind == MAPPED && found.base == at &&
                at + found.bytes <= address + bytes);
        if (unmap)
            heap_free(at);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    return LOCKED(walk_mappings(address, bytes, false) ?: walk_mappings(address, bytes, true));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const void *access, size_t count) {
    REQUIRE(access && count);
    return LOCKED(walk_mappings(address, bytes, false));
}

static CUresult retain(CUmemHandle *handle, CUdeviceptr address) {
    struct found found;
    TRY(heap_find(address, &found));
    REQUIRE(handle && found.lodger.kind == MAPPED);
    found.lodger.backing->references++;
    *handle = (uintptr_t)found.lodger.backing;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemHandle *handle, void *address) {
    return LOCKED(retain(handle, (uintptr_t)address));
}

/* An exported descriptor is a socket in whose queue the backing's two descriptors wait. So the
 * memory lives while any copy of it does, and any holder can peek at them any number of times. */
struct parcel {
    char byte;
    struct iovec data;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
    struct msghdr message;
};

static struct msghdr *prepare(struct parcel *parcel) {
    memset(parcel, 0, sizeof *parcel);
    parcel->data = (struct iovec){&parcel->byte, 1};
    parcel->message = (struct msghdr){.msg_iov = &parcel->data,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof parcel->control};
    return &parcel->message;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemHandle handle, int type,
                                      uint64_t flags) {
    struct backing *backing = backing_of(handle);
    REQUIRE(shareable && backing && type == CU_HANDLE_FILE_DESCRIPTOR &&
            backing->handle_types & type && !flags);
    TRY(LOCKED(backing_share(backing)));
    struct parcel parcel;
    struct cmsghdr *rights = CMSG_FIRSTHDR(prepare(&parcel));
    int ends[2], fds[2] = {backing->contents_fd, backing->lock_fd};
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fds), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), fds, sizeof fds);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    bool sent = sendmsg(ends[1], &parcel.message, 0) == 1;
    close(ends[1]);
    *(int *)shareable = ends[0];
    return sent ? CUDA_SUCCESS : (close(ends[0]), CUDA_ERROR_OUT_OF_MEMORY);
}

CUresult cuMemImportFromShareableHandle(CUmemHandle *handle, void *shareable, int type) {
    TRY(check_initialised());
    REQUIRE(handle && type == CU_HANDLE_FILE_DESCRIPTOR);
    struct parcel parcel;
    int fds[2], flags = MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
    REQUIRE(recvmsg((int)(intptr_t)shareable, prepare(&parcel), flags) == 1);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&parcel.message);
    REQUIRE(rights && rights->cmsg_len == CMSG_LEN(sizeof fds));
    memcpy(fds, CMSG_DATA(rights), sizeof fds);
    struct backing *backing;
    CUresult result = backing_import(fds[0], &backing);
    close(fds[1]);
    *handle = (uintptr_t)backing;
    return result;
}
