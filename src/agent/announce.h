/* What the log says about the driver and the GPUs: each change once, and no poll. */
#pragma once

#include "health/health.h"

/* Starts as zeros, but for the first member. */
struct announcer {
    bool is_observing;
    bool said_driver_ready, said_slow_start;
    uint64_t introduced; /* Positions. */
    struct held_news *held;
    size_t held_count;
};

/* News waits until what it tells of has been stored. */
void announcer_hold(struct announcer *announcer, const struct node *node,
                    const struct health_news *news);
void announce(struct announcer *announcer, const struct health *health);
void announcer_clear(struct announcer *announcer);
