#include "node/readings.h"

_Static_assert(READING_COUNT <= 64, "the masks hold one bit for each reading");

static const struct {
    const char *name;
    unsigned divisor;
} kinds[READING_COUNT] = {
    [READING_MEMORY_TOTAL_BYTES] = {"memory_total_bytes"},
    [READING_MEMORY_USED_BYTES] = {"memory_used_bytes"},
    [READING_MEMORY_RESERVED_BYTES] = {"memory_reserved_bytes"},
    [READING_UTILIZATION_PERCENT] = {"utilization_percent"},
    [READING_TEMPERATURE_CELSIUS] = {"temperature_celsius"},
    [READING_POWER_MILLIWATTS] = {"power_watts", 1000},
    [READING_POWER_LIMIT_MILLIWATTS] = {"power_limit_watts", 1000},
    [READING_ECC_CORRECTED_VOLATILE] = {"ecc_corrected_volatile"},
    [READING_ECC_UNCORRECTED_VOLATILE] = {"ecc_uncorrected_volatile"},
    [READING_ECC_CORRECTED_AGGREGATE] = {"ecc_corrected_aggregate"},
    [READING_ECC_UNCORRECTED_AGGREGATE] = {"ecc_uncorrected_aggregate"},
};

const char *reading_name(enum reading which)
{
    return kinds[which].name;
}

unsigned reading_divisor(enum reading which)
{
    return MAX(kinds[which].divisor, 1);
}
