#pragma once

#include "cuda_api.h"

/* The context whose end frees what is allocated in this one: for a green one, the primary. */
CUcontext owning_context(CUcontext context);

void contexts_forget(void);
