#pragma once

#include "nvml/call.h"

/* The memory that processes hold on the GPU, or in the GPU instance, of a call that succeeded. */
uint64_t tenants_mib(struct call call);
