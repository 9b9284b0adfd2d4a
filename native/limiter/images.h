/* What the global variables of a code image will take on the card. Code itself is loaded kernel
 * by kernel, and is left to the measurement. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct image_size {
    bool is_known; /* not for a compressed image */
    uint32_t mib;
};

/* Of PTX, a cubin or a fat binary. As in the driver's calls, one in memory has no length. */
#define UNKNOWN_LENGTH SIZE_MAX
struct image_size size_of_image(const void *image, size_t length);
struct image_size size_of_image_file(const char *path);
