#include "node/latency.h"

#include "base/util.h"

const int64_t latency_bounds_ms[LATENCY_BOUNDS] = {1,    5,     25,    100,   500,    1000,
                                                   5000, 10000, 30000, 60000, 120000, 300000};

void latency_observe(struct latency *latency, int64_t duration_us)
{
    unsigned bucket = 0;
    while (bucket < LATENCY_BOUNDS && duration_us > latency_bounds_ms[bucket] * 1000)
        bucket++;
    latency->counts[bucket]++;
    latency->total_us += duration_us;
    latency->longest_us = MAX(latency->longest_us, duration_us);
}

void latency_add(struct latency *sum, const struct latency *part)
{
    for (unsigned i = 0; i <= LATENCY_BOUNDS; i++)
        sum->counts[i] += part->counts[i];
    sum->total_us += part->total_us;
    sum->longest_us = MAX(sum->longest_us, part->longest_us);
}
