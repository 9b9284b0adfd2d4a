/* Arrays and mipmaps. They take memory, and nothing reads or writes it. */
#include <stdlib.h>

#include "api.h"
#include "array_shape.h"
#include "heap.h"

#define TILE_ROW_BYTES 64
#define TILE_ROWS 16

struct cuda_array {
    struct cuda_array *next;
    uint64_t bytes;
    CUdeviceptr address; /* 0 for one that waits for memory to be mapped */
    bool destroyed;
};

/* Destroyed ones stay, so that a stale handle is an error and not a crash. */
static CUarray arrays;

static CUresult create(CUarray *handle, CUarray3D shape, unsigned levels) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(handle && shape.width && shape.format && shape.channels && shape.channels != 3 &&
            shape.channels <= 4);
    struct cuda_array made = {arrays, tiled_bytes(&shape, levels, TILE_ROW_BYTES, TILE_ROWS), 0,
                              false};
    if (!(shape.flags & (CU_ARRAY_SPARSE | CU_ARRAY_DEFERRED)))
        TRY(heap_allocate(context, PLAIN, made.bytes, &made.address));
    CUarray array = malloc(sizeof *array);
    if (!array)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *array = made;
    *handle = arrays = array;
    return CUDA_SUCCESS;
}

#define CREATE(as_3d, levels)                                                                      \
    LOCKED(shape ? create(handle, as_3d, levels) : CUDA_ERROR_INVALID_VALUE)

CUresult cuArrayCreate(CUarray *handle, const CUarray2D_v1 *shape) {
    return CREATE(shape_of_2d_v1(shape), 1);
}

CUresult cuArrayCreate_v2(CUarray *handle, const CUarray2D *shape) {
    return CREATE(shape_of_2d(shape), 1);
}

CUresult cuArray3DCreate(CUarray *handle, const CUarray3D_v1 *shape) {
    return CREATE(shape_of_3d_v1(shape), 1);
}

CUresult cuArray3DCreate_v2(CUarray *handle, const CUarray3D *shape) {
    return CREATE(*shape, 1);
}

CUresult cuMipmappedArrayCreate(CUarray *handle, const CUarray3D *shape, unsigned levels) {
    return CREATE(*shape, levels);
}

static CUresult destroy(CUarray array) {
    if (!array || array->destroyed)
        return CUDA_ERROR_INVALID_HANDLE;
    array->destroyed = true;
    return array->address ? heap_free(array->address) : CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array) {
    return LOCKED(destroy(array));
}
SAME_AS(cuMipmappedArrayDestroy, cuArrayDestroy);

CUresult cuArrayGetMemoryRequirements(CUarrayRequirements *needs, CUarray array, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(needs && array && !array->address);
    *needs = (CUarrayRequirements){.bytes = array->bytes, .alignment = PITCH_ALIGNMENT};
    return CUDA_SUCCESS;
}
SAME_AS(cuMipmappedArrayGetMemoryRequirements, cuArrayGetMemoryRequirements);
