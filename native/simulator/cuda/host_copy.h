/* A checkpoint's copy of this process's GPU memory. No call of the process runs meanwhile. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It takes all these bytes of the host, and spoils the card's. False if some of the memory is
 * managed or shared, or if the host has no room. */
bool host_copy_make(uint64_t bytes);
void host_copy_return(void);
