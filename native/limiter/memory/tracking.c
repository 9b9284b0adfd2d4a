#include "memory/tracking.h"

#include <sys/mman.h>

#include "core/driver.h"
#include "memory/charges.h"
#include "memory/table.h"
#include "sizes.h"
#include "usage_format.h"

/* An allocation's word is its address, with one of these while it changes hands. */
#define BUSY (UINT64_C(1) << 63)
#define DOOMED (UINT64_C(1) << 62)

/* A shared block's word is its number, its GPU, and how many allocations touch it. */
#define USER_BITS 16
#define USERS ((UINT64_C(1) << USER_BITS) - 1)

struct record {
    uint64_t bytes;
    _Atomic(void *) owner;
    _Atomic uint32_t marks;
    uint8_t gpu, kind;
};

static struct table allocations, shared_blocks;
static struct record *records; /* one for each cell of `allocations` */
static atomic_uint shared_block_count[MAX_GPUS];

static size_t reserved_bytes(void) {
    return table_cells(TABLE_LEVELS) * (2 * sizeof(uint64_t) + sizeof(struct record));
}

/* Only address space is taken here. Pages come as the tables fill. */
bool tracking_start(void) {
    if (records)
        return true;
    void *space = mmap(NULL, reserved_bytes(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (space == MAP_FAILED)
        return false;
    madvise(space, reserved_bytes(), MADV_NOHUGEPAGE);
    allocations.cells = space;
    shared_blocks.cells = allocations.cells + table_cells(TABLE_LEVELS);
    records = (void *)(shared_blocks.cells + table_cells(TABLE_LEVELS));
    return true;
}

void tracking_stop(void) {
    if (records)
        munmap((void *)allocations.cells, reserved_bytes());
    records = NULL;
    allocations.levels_used = shared_blocks.levels_used = 0;
    for (unsigned gpu = 0; gpu < MAX_GPUS; gpu++)
        shared_block_count[gpu] = 0;
}

static uint64_t block_key(uint64_t block, unsigned gpu) {
    return ((block + 1) * MAX_GPUS + gpu) << USER_BITS;
}

/* True if the block must be paid for. Two threads can both enter the same new block; it is then
 * paid for twice and released twice, which errs on the safe side. */
static bool use_block(uint64_t block, unsigned gpu) {
    uint64_t key = block_key(block, gpu), word;
    size_t cell;
    while ((cell = table_find(&shared_blocks, key, ~USERS, &word)) != NO_CELL)
        if (atomic_compare_exchange_strong(&shared_blocks.cells[cell], &word, word + 1))
            return false;
    table_insert(&shared_blocks, key, key + 1);
    shared_block_count[gpu]++;
    return true;
}

/* True if that was the block's last user. */
static bool leave_block(uint64_t block, unsigned gpu) {
    uint64_t key = block_key(block, gpu), word;
    size_t cell;
    while ((cell = table_find(&shared_blocks, key, ~USERS, &word)) != NO_CELL) {
        uint64_t rest = (word & USERS) == 1 ? 0 : word - 1;
        if (!atomic_compare_exchange_strong(&shared_blocks.cells[cell], &word, rest))
            continue;
        if (rest)
            return false;
        break;
    }
    shared_block_count[gpu]--;
    return true;
}

/* Blocks that an allocation covers are its own. Only its first and last can be shared. */
static uint32_t count_blocks(const struct allocation *allocation,
                             bool (*change)(uint64_t block, unsigned gpu)) {
    uint64_t start = allocation->address, end = start + allocation->bytes;
    uint64_t first = start / BLOCK_BYTES, last = (end - 1) / BLOCK_BYTES;
    uint64_t blocks = last - first + 1;
    if (start % BLOCK_BYTES || allocation->bytes < BLOCK_BYTES)
        blocks -= !change(first, allocation->gpu);
    if (end % BLOCK_BYTES && last != first)
        blocks -= !change(last, allocation->gpu);
    return clamp32(blocks * BLOCK_MIB);
}

static enum tally tally_of(const struct allocation *allocation) {
    return allocation->kind == MANAGED ? TALLY_UNATTRIBUTED : TALLY_EXACT;
}

bool tracking_record(const struct allocation *allocation) {
    size_t cell = table_insert(&allocations, allocation->address, allocation->address | BUSY);
    if (cell == NO_CELL)
        return false;
    struct record *record = &records[cell];
    record->bytes = allocation->bytes;
    record->gpu = (uint8_t)allocation->gpu;
    record->kind = (uint8_t)allocation->kind;
    atomic_store_explicit(&record->marks, 0, memory_order_relaxed);
    atomic_store_explicit(&record->owner, allocation->owner, memory_order_relaxed);
    atomic_store_explicit(&allocations.cells[cell], allocation->address, memory_order_release);
    return true;
}

uint32_t tracking_charge(const struct allocation *allocation, uint32_t reserved_mib) {
    uint32_t mib = count_blocks(allocation, use_block);
    settle(allocation->gpu, tally_of(allocation), reserved_mib, mib);
    return mib;
}

void tracking_release(const struct allocation *allocation) {
    if (allocation->marks & MARK_EXPORTED)
        change_tally(allocation->gpu, TALLY_EXPORTED, -(int64_t)blocks_mib(allocation->bytes));
    for (unsigned gpu = 0; allocation->marks && gpu < MAX_GPUS; gpu++)
        if (allocation->marks & MARK_ALSO_ON(gpu))
            release(gpu, TALLY_UNATTRIBUTED, blocks_mib(allocation->bytes));
    release(allocation->gpu, tally_of(allocation), count_blocks(allocation, leave_block));
}

bool tracking_has_shared_blocks(unsigned gpu) {
    return shared_block_count[gpu] > 0;
}

static struct allocation allocation_in(size_t cell) {
    const struct record *record = &records[cell];
    return (struct allocation){.address = allocations.cells[cell] & ~(BUSY | DOOMED),
                               .bytes = record->bytes,
                               .owner = record->owner,
                               .gpu = record->gpu,
                               .kind = record->kind,
                               .marks = record->marks,
                               .cell = cell};
}

bool tracking_find(CUdeviceptr address, struct allocation *allocation) {
    uint64_t word;
    bool possible = address && !(address & (BUSY | DOOMED));
    size_t cell = possible ? table_find(&allocations, address, UINT64_MAX, &word) : NO_CELL;
    if (cell != NO_CELL)
        *allocation = allocation_in(cell);
    return cell != NO_CELL;
}

bool tracking_find_around(CUdeviceptr inner_address, struct allocation *allocation) {
    CUdeviceptr base;
    size_t bytes;
    return tracking_find(inner_address, allocation) ||
           (CALL_CUDA(cuMemGetAddressRange_v2, &base, &bytes, inner_address) == CUDA_SUCCESS &&
            tracking_find(base, allocation));
}

bool tracking_mark(const struct allocation *allocation, uint32_t mark) {
    return !(atomic_fetch_or(&records[allocation->cell].marks, mark) & mark);
}

bool tracking_begin_free(CUdeviceptr address, struct allocation *allocation) {
    return tracking_find(address, allocation) &&
           atomic_compare_exchange_strong(&allocations.cells[allocation->cell], &address,
                                          address | BUSY);
}

void tracking_end_free(const struct allocation *allocation, bool freed) {
    atomic_store_explicit(&allocations.cells[allocation->cell], freed ? 0 : allocation->address,
                          memory_order_release);
    if (freed && allocation->kind != POOLED)
        tracking_release(allocation);
}

void tracking_begin_destroy(CUcontext context) {
    for (size_t cell = 0, end = table_cells(allocations.levels_used); cell < end; cell++) {
        uint64_t word = allocations.cells[cell];
        if (word && !(word & (BUSY | DOOMED)) && records[cell].owner == context)
            atomic_compare_exchange_strong(&allocations.cells[cell], &word, word | DOOMED);
    }
}

void tracking_end_destroy(CUcontext context, bool destroyed) {
    for (size_t cell = 0, end = table_cells(allocations.levels_used); cell < end; cell++) {
        uint64_t word = allocations.cells[cell];
        if (word & DOOMED && records[cell].owner == context &&
            atomic_compare_exchange_strong(&allocations.cells[cell], &word,
                                           word ^ (DOOMED | BUSY))) {
            struct allocation allocation = allocation_in(cell);
            tracking_end_free(&allocation, destroyed);
        }
    }
}
