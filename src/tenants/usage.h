#pragma once

#include "tenants/roster.h"

/* Adds up one GPU's tenants by container, with a row of zeros for each that holds the GPU and is
 * idle. The rows borrow their names from the roster and the tenants. Pure. */
void usage_sum(struct gpu_tenants *of_gpu, unsigned gpu, const struct roster *roster);
