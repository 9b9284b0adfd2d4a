/* What the global variables of a code image will take on the card. Code itself is loaded kernel
 * by kernel, and is left to the measurement. */
#pragma once

#include "span.h"

struct image_size {
    bool is_known; /* not for a kind of image that is unknown here */
    uint32_t mib;
};

/* Of PTX, a cubin or a fat binary, on a card of this compute capability. */
struct image_size size_of_image(const void *image, size_t length, unsigned capability);
struct image_size size_of_image_file(const char *path, unsigned capability);
