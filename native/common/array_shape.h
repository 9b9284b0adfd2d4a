#pragma once

#include "cuda_api.h"
#include "sizes.h"

static inline CUarray3D shape_of_2d(const CUarray2D *shape) {
    return (CUarray3D){shape->width, shape->height, 0, shape->format, shape->channels, 0};
}

static inline CUarray3D shape_of_2d_v1(const CUarray2D_v1 *shape) {
    return (CUarray3D){shape->width, shape->height, 0, shape->format, shape->channels, 0};
}

static inline CUarray3D shape_of_3d_v1(const CUarray3D_v1 *shape) {
    return (CUarray3D){shape->width,  shape->height,   shape->depth,
                       shape->format, shape->channels, shape->flags};
}

/* Exact for the integer and float formats. No packed or compressed one has over 2 bytes. */
static inline unsigned channel_bytes(unsigned format) {
    return format == 0x01 || format == 0x08                     ? 1
           : format == 0x03 || format == 0x0a || format == 0x20 ? 4
                                                                : 2;
}

/* Each level of a mipmap halves every side but the number of layers. Arrays are stored in tiles. */
static inline uint64_t tiled_bytes(const CUarray3D *shape, unsigned levels, unsigned tile_row_bytes,
                                   unsigned tile_rows) {
    uint64_t total = 0, element = times(channel_bytes(shape->format), shape->channels);
    int layered = shape->flags & (CU_ARRAY_LAYERED | CU_ARRAY_CUBEMAP);
    for (unsigned level = 0; level < (levels ? levels : 1) && level < 64; level++) {
        uint64_t width = shape->width >> level, height = shape->height >> level;
        uint64_t depth = layered ? shape->depth : shape->depth >> level;
        if (level && !width && !height && (layered || !depth))
            break;
        uint64_t row = round_up(times(width ? width : 1, element), tile_row_bytes);
        uint64_t rows = shape->height ? round_up(height ? height : 1, tile_rows) : 1;
        total += smaller(times(times(row, rows), depth ? depth : 1), UINT64_MAX - total);
    }
    return total;
}
