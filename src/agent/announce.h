/* What the log says about the driver and the GPUs: each change once, and no poll. */
#pragma once

#include "health/health.h"

/* What has been said already. Starts as zeros. */
struct announcer {
    bool said_driver_ready, said_slow_start;
    uint64_t introduced; /* Positions. */
};

void announce_facts(struct announcer *announcer, const struct health *health);
void announce_change(const struct health *health, const struct health_change *change);
