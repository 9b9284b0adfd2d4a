/* A fat binary holds one program for several chips, as cubins and as PTX. */
#pragma once

#include "span.h"

struct fatbin_entry {
    struct span contents;
    char *buffer; /* to be freed */
};

/* Also for the runtime's wrapper around one. */
bool is_fatbin(struct span image);

/* The entry that a driver would choose for a compute capability, such as 90, decompressed. If
 * none suits, it is the first. With `ptx_only`, cubins are passed over. */
bool fatbin_open(struct span image, unsigned capability, bool ptx_only, struct fatbin_entry *entry);
