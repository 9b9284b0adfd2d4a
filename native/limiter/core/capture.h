#pragma once

#include "core/driver.h"

/* In the default mode, a call of ours that asks, waits or frees would end any thread's capture. */
static inline int exchange_capture_mode(int mode) {
    CALL_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}
