/* Reading and writing device memory. */
#include <string.h>

#include "api.h"
#include "heap.h"
#include "streams.h"

struct piece {
    char *contents;
    uint64_t bytes;
};

/* A range lies in one allocation, or runs on through mappings that follow each other. */
static CUresult first_piece(CUdeviceptr address, uint64_t bytes, struct piece *piece) {
    struct found found;
    TRY(heap_find(address, &found));
    uint64_t offset = address - found.base;
    REQUIRE(bytes <= found.bytes - offset || found.lodger.kind == MAPPED);
    char *contents = backing_contents(found.lodger.backing);
    if (!contents)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t skipped =
        found.lodger.kind == OPENED ? opened_offset(found.lodger.owner) : found.offset_in_backing;
    *piece = (struct piece){contents + skipped + offset, smaller(bytes, found.bytes - offset)};
    return CUDA_SUCCESS;
}

static CUresult piece_at(CUdeviceptr address, uint64_t bytes, struct piece *piece) {
    CUcontext context;
    TRY(current_context(&context));
    await_blocking_streams(context->device);
    return LOCKED(first_piece(address, bytes, piece));
}

#define FOR_EACH_PIECE(address, total, action)                                                     \
    for (uint64_t done = 0; done < (total);) {                                                     \
        struct piece piece;                                                                        \
        TRY(piece_at((address) + done, (total) - done, &piece));                                   \
        action;                                                                                    \
        done += piece.bytes;                                                                       \
    }                                                                                              \
    return check_initialised()

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    REQUIRE(from || !bytes);
    FOR_EACH_PIECE(to, bytes, memmove(piece.contents, (const char *)from + done, piece.bytes));
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    REQUIRE(to || !bytes);
    FOR_EACH_PIECE(from, bytes, memmove((char *)to + done, piece.contents, piece.bytes));
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    FOR_EACH_PIECE(from, bytes, TRY(cuMemcpyHtoD_v2(to + done, piece.contents, piece.bytes)));
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
    FOR_EACH_PIECE(to, count, memset(piece.contents, value, piece.bytes));
}

static void fill_words(struct piece piece, unsigned value) {
    for (size_t at = 0; at < piece.bytes; at += sizeof value)
        memcpy(piece.contents + at, &value, sizeof value);
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    REQUIRE(to % sizeof value == 0);
    FOR_EACH_PIECE(to, times(count, sizeof value), fill_words(piece, value));
}
