/* How long driver calls take, as a histogram. */
#pragma once

#include <stdint.h>

enum { LATENCY_BOUNDS = 12 };

/* Out to minutes: a call that waits on the GPU's firmware can take that long and still return. */
extern const int64_t latency_bounds_ms[LATENCY_BOUNDS];

struct latency {
    uint64_t counts[LATENCY_BOUNDS + 1]; /* Not cumulative. The last is beyond every bound. */
    uint64_t total_us, longest_us;
};

void latency_observe(struct latency *latency, int64_t duration_us);
void latency_add(struct latency *sum, const struct latency *part);
