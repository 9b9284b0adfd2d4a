/* Modules, and libraries, which the driver loads into each context at their first use there. */
#pragma once

#include "unseen.h"

/* Has the driver load a library into the current context, if the slice has room for it. */
CUresult place_library(CUmodule library, struct place place);

/* What the libraries that the driver loads into each new context take there. */
uint32_t eager_libraries_mib(void);
