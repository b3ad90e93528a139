#pragma once

#include <stdint.h>

struct driver_timing {
    int64_t poll_interval_ms, startup_timeout_ms, hang_timeout_ms;
};

/* Long enough in one call to be looked into, and early enough to know more before the deadline. */
static inline int64_t timing_suspicion_ms(const struct driver_timing *timing)
{
    return timing->hang_timeout_ms / 5;
}
