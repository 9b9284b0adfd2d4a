/* Arrays and mipmaps. They have no address, so we cannot tell when a block of small ones is empty.
 * For each size, the most that was ever held stays charged until none of that size is left. */
#include <stdlib.h>

#include "array_shape.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "core/objects.h"
#include "core/slice.h"
#include "memory/reserve.h"

/* Generous, for a driver that cannot tell us. */
#define TILE_ROW_BYTES 512
#define TILE_ROWS 128

struct array {
    struct driver_object object;
    uint64_t bytes;
};

/* Under the objects' lock. */
static struct shelf {
    uint64_t bytes;
    uint32_t charged_mib;
} shelves[MAX_GPUS][32];

/* The driver tells the size only of an array that has no memory yet, so we make such a twin. */
static uint64_t true_bytes(CUarray3D shape, unsigned levels, bool mipmapped) {
    CUarrayRequirements needs = {.bytes = tiled_bytes(&shape, levels, TILE_ROW_BYTES, TILE_ROWS)};
    CUarray twin;
    CUdevice device;
    shape.flags |= CU_ARRAY_DEFERRED;
    if (CALL_CUDA(cuCtxGetDevice, &device) != CUDA_SUCCESS)
        return needs.bytes;
    if (mipmapped && CALL_CUDA(cuMipmappedArrayCreate, &twin, &shape, levels) == CUDA_SUCCESS) {
        CALL_CUDA(cuMipmappedArrayGetMemoryRequirements, &needs, twin, device);
        CALL_CUDA(cuMipmappedArrayDestroy, twin);
    } else if (!mipmapped && CALL_CUDA(cuArray3DCreate_v2, &twin, &shape) == CUDA_SUCCESS) {
        CALL_CUDA(cuArrayGetMemoryRequirements, &needs, twin, device);
        CALL_CUDA(cuArrayDestroy, twin);
    }
    return needs.bytes;
}

/* A small one counts as the next power of two, which allows for the gaps in its block. */
static uint64_t occupied_bytes(uint64_t bytes) {
    uint64_t cell = PITCH_ALIGNMENT;
    while (cell < bytes && cell < BLOCK_BYTES)
        cell *= 2;
    return round_up(bytes, cell);
}

static struct shelf *shelf_of(const struct array *array) {
    bool is_small = array->bytes && array->bytes < BLOCK_BYTES;
    return is_small ? &shelves[array->object.gpu][__builtin_ctzll(array->bytes)] : NULL;
}

/* The MiB that the array adds. With `shelve`, it is also put there. */
static uint32_t growth_mib(const struct array *array, bool shelve) {
    struct shelf *shelf = shelf_of(array);
    if (!shelf)
        return blocks_mib(array->bytes);
    objects_lock();
    uint32_t mib = (uint32_t)left_of(blocks_mib(shelf->bytes + array->bytes), shelf->charged_mib);
    shelf->bytes += shelve ? array->bytes : 0;
    shelf->charged_mib += shelve ? mib : 0;
    objects_unlock();
    return mib;
}

static void release_array(struct driver_object *object) {
    const struct array *array = (struct array *)object;
    struct shelf *shelf = shelf_of(array);
    uint32_t mib = blocks_mib(array->bytes);
    if (shelf) {
        objects_lock();
        mib = (shelf->bytes -= array->bytes) ? 0 : shelf->charged_mib;
        shelf->charged_mib -= mib;
        objects_unlock();
    }
    release(object->gpu, TALLY_INEXACT, mib);
}

struct creation {
    struct array *array; /* NULL if there is nothing to charge */
    uint32_t reserved_mib;
};

/* Sparse and deferred arrays get their memory from `cuMemCreate`. */
static CUresult begin_create(CUarray3D shape, unsigned levels, bool mipmapped,
                             struct creation *creation) {
    *creation = (struct creation){NULL, 0};
    if (shape.flags & (CU_ARRAY_SPARSE | CU_ARRAY_DEFERRED))
        return CUDA_SUCCESS;
    struct driver_object object = {.kind = ARRAY, .release = release_array};
    CUresult result = slice_enter_current(&object.context, &object.gpu);
    if (result != CUDA_SUCCESS)
        return result;
    object.context = owning_context(object.context);
    struct array planned = {object, occupied_bytes(true_bytes(shape, levels, mipmapped))};
    uint32_t mib = growth_mib(&planned, false);
    struct array *array = malloc(sizeof *array);
    if (!array || (mib && !reserve(object.gpu, mib))) {
        free(array);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *array = planned;
    *creation = (struct creation){array, mib};
    return CUDA_SUCCESS;
}

static CUresult end_create(struct creation creation, const CUarray *handle, CUresult result) {
    struct array *array = creation.array;
    if (!array)
        return result;
    unsigned gpu = array->object.gpu;
    uint32_t mib = 0;
    if (result == CUDA_SUCCESS) {
        mib = growth_mib(array, true);
        array->object.key = (uintptr_t)*handle;
        object_put(&array->object);
    } else {
        free(array);
    }
    settle(gpu, TALLY_INEXACT, creation.reserved_mib, mib);
    return result;
}

#define CREATE(name, as_3d, levels, ...)                                                           \
    __extension__({                                                                                \
        struct creation creation_ = {NULL, 0};                                                     \
        bool mipmapped_ = ENTRY_##name == ENTRY_cuMipmappedArrayCreate;                            \
        CUresult begun_ =                                                                          \
            handle && shape ? begin_create(as_3d, levels, mipmapped_, &creation_) : CUDA_SUCCESS;  \
        begun_ ?: end_create(creation_, handle, CALL_CUDA(name, handle, __VA_ARGS__));             \
    })

CUresult cuArrayCreate(CUarray *handle, const CUarray2D_v1 *shape) {
    return CREATE(cuArrayCreate, shape_of_2d_v1(shape), 1, shape);
}

CUresult cuArrayCreate_v2(CUarray *handle, const CUarray2D *shape) {
    return CREATE(cuArrayCreate_v2, shape_of_2d(shape), 1, shape);
}

CUresult cuArray3DCreate(CUarray *handle, const CUarray3D_v1 *shape) {
    return CREATE(cuArray3DCreate, shape_of_3d_v1(shape), 1, shape);
}

CUresult cuArray3DCreate_v2(CUarray *handle, const CUarray3D *shape) {
    return CREATE(cuArray3DCreate_v2, *shape, 1, shape);
}

CUresult cuMipmappedArrayCreate(CUarray *handle, const CUarray3D *shape, unsigned levels) {
    return CREATE(cuMipmappedArrayCreate, *shape, levels, shape, levels);
}

static CUresult destroy(enum entry_point entry, CUarray handle) {
    struct driver_object *array = object_take(ARRAY, (uintptr_t)handle);
    CUresult result = CALL_VARIANT(cuArrayDestroy, entry, handle);
    objects_end(array, result == CUDA_SUCCESS);
    return result;
}

CUresult cuArrayDestroy(CUarray handle) {
    return destroy(ENTRY_cuArrayDestroy, handle);
}

CUresult cuMipmappedArrayDestroy(CUarray handle) {
    return destroy(ENTRY_cuMipmappedArrayDestroy, handle);
}
