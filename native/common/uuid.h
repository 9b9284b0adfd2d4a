#pragma once

#include <stdio.h>

#include "cuda_api.h"

#define UUID_TEXT_SIZE 41

/* CUDA gives a UUID as bytes and NVML as this text. */
static inline void uuid_to_text(const CUuuid *uuid, char text[UUID_TEXT_SIZE]) {
    text += sprintf(text, "GPU");
    for (unsigned i = 0; i < sizeof uuid->bytes; i++) {
        int starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, starts_group ? "-%02x" : "%02x", uuid->bytes[i]);
    }
}
