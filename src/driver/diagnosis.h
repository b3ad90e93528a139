/* Says why the driver is of no use, and what would cure it. */
#pragma once

#include "driver/platform.h"

PRINTF_LIKE(3, 4)
void diagnosis_set(struct driver *driver, enum driver_state state, const char *format, ...);

/* `complaint` is the loader's. */
void diagnose_missing_library(struct node *node, const struct platform *platform,
                              const char *complaint);

/* For a failure of NVML's start, or one that every GPU gives. */
void diagnose_failure(struct driver *driver, const struct failure *failure);
