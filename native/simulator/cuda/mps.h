/* Being a client of the stand-in for NVIDIA's MPS daemon (`aliquot/local/mps_stand_in.py`). */
#pragma once

#include "machine.h"

struct mps_client {
    char uuid[UUID_TEXT_SIZE];
    uint32_t memory_mib; /* for this process alone; 0 is no limit */
    uint32_t thread_percent;
};

/* False if no daemon listens in the pipe directory. */
bool mps_connect(struct mps_client *client);
