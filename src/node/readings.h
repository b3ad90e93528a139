/* What one poll of a GPU gives. */
#pragma once

#include "base/util.h"

enum reading {
    READING_MEMORY_TOTAL_BYTES,
    READING_MEMORY_USED_BYTES,
    READING_MEMORY_RESERVED_BYTES,
    READING_UTILIZATION_PERCENT,
    READING_TEMPERATURE_CELSIUS,
    READING_POWER_MILLIWATTS,
    READING_POWER_LIMIT_MILLIWATTS,
    READING_ECC_CORRECTED_VOLATILE,
    READING_ECC_UNCORRECTED_VOLATILE,
    READING_ECC_CORRECTED_AGGREGATE,
    READING_ECC_UNCORRECTED_AGGREGATE,
    READING_COUNT
};

/* A reading in neither mask is one that the GPU has, but that failed this time. */
struct readings {
    uint64_t known, unsupported;
    uint64_t value[READING_COUNT];
};

static inline bool reading_is_known(const struct readings *readings, enum reading which)
{
    return readings->known & BIT(which);
}

/* 0 if unknown. */
static inline uint64_t reading_value(const struct readings *readings, enum reading which)
{
    return reading_is_known(readings, which) ? readings->value[which] : 0;
}

/* The name in JSON and logs. Its unit is the value's divided by reading_divisor. */
const char *reading_name(enum reading which);
unsigned reading_divisor(enum reading which);
