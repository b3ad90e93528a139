/* What a poll says about a GPU's clocks, PCIe link, NVLinks and fabric. */
#include "health/ledger.h"

#include <inttypes.h>

/* NVML's clock event reasons. Idling and the software power cap are normal. */
enum {
    CLOCKS_HARDWARE = 0x8,
    CLOCKS_SOFTWARE_THERMAL = 0x20,
    CLOCKS_HARDWARE_THERMAL = 0x40,
    CLOCKS_POWER_BRAKE = 0x80,
};

enum { RATE_WINDOW_POLLS = 30, MINUTE_MS = 60000 };

/* DCGM's limits, a minute. PCIe's is for each lane, and doubles with each generation. */
#define GEN3_REPLAYS_A_LANE 0.48
#define CRC_ERRORS_LIMIT (100.0 * 60)

/* Yes as soon as a window's allowance is used up, and no only after a whole window within it. */
static enum answer is_rising_fast(struct rate_window *window, const struct gpu *gpu,
                                  enum reading counter, double limit_a_minute, uint64_t *rise)
{
    uint64_t value = reading_value(&gpu->readings, counter);
    struct rate_window fresh = {true, gpu->polls, gpu->read_at_ms, value};
    *rise = 0;
    if (!reading_is_known(&gpu->readings, counter))
        return reading_has_failed(&gpu->readings, counter) ? ANSWER_UNKNOWN : ANSWER_NO;
    if (!window->is_open || value < window->start_value)
        *window = fresh;

    *rise = value - window->start_value;
    double minutes = (double)MAX(gpu->read_at_ms - window->start_ms, MINUTE_MS) / MINUTE_MS;
    bool is_fast = (double)*rise > limit_a_minute * minutes;
    if (!is_fast && gpu->polls - window->start_poll < RATE_WINDOW_POLLS)
        return ANSWER_UNKNOWN;
    *window = fresh;
    return answer_of(is_fast);
}

static bool is_at_limit(const struct readings *readings, enum reading heat, enum reading limit)
{
    return reading_value(readings, limit) &&
           reading_value(readings, heat) >= reading_value(readings, limit);
}

static void check_clocks(struct health *health, unsigned gpu)
{
    const struct readings *readings = &health->node->gpus[gpu].readings;
    struct gpu_record *record = &health->records[gpu];
    uint64_t causes = reading_value(readings, READING_CLOCK_EVENT_REASONS);

    bool is_slowed = causes & (CLOCKS_HARDWARE | CLOCKS_HARDWARE_THERMAL | CLOCKS_POWER_BRAKE);
    ledger_check(health, (int)gpu, REASON_HARDWARE_SLOWDOWN,
                 answer_sustained(record, TREND_SLOWDOWN,
                                  answer_if(readings, READING_CLOCK_EVENT_REASONS, is_slowed)),
                 "clocks are cut by %s (reasons 0x%" PRIx64 ")",
                 causes & CLOCKS_POWER_BRAKE        ? "the power brake"
                 : causes & CLOCKS_HARDWARE_THERMAL ? "heat"
                                                    : "the hardware",
                 causes);

    bool is_hot =
        (causes & CLOCKS_SOFTWARE_THERMAL) ||
        is_at_limit(readings, READING_TEMPERATURE_CELSIUS, READING_SLOWDOWN_TEMPERATURE_CELSIUS);
    bool is_memory_hot = is_at_limit(readings, READING_MEMORY_TEMPERATURE_CELSIUS,
                                     READING_MEMORY_MAX_TEMPERATURE_CELSIUS);
    enum answer heat = is_hot || is_memory_hot ? ANSWER_YES
                       : reading_has_failed(readings, READING_CLOCK_EVENT_REASONS)
                           ? ANSWER_UNKNOWN
                           : answer_if(readings, READING_TEMPERATURE_CELSIUS, false);
    ledger_check(health, (int)gpu, REASON_OVERHEATING, answer_sustained(record, TREND_HEAT, heat),
                 "the %s is at its limit, at %" PRIu64 " C", is_hot ? "GPU" : "memory",
                 reading_value(readings, is_hot ? READING_TEMPERATURE_CELSIUS
                                                : READING_MEMORY_TEMPERATURE_CELSIUS));
}

/* The link's generation is left alone: it drops whenever the GPU idles. */
static void check_pcie(struct health *health, unsigned position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    struct gpu_record *record = &health->records[position];
    uint64_t width = reading_value(&gpu->readings, READING_PCIE_WIDTH);
    uint64_t max_width = reading_value(&gpu->readings, READING_PCIE_MAX_WIDTH);
    uint64_t generation = reading_value(&gpu->readings, READING_PCIE_MAX_GENERATION);

    ledger_check(
        health, (int)position, REASON_PCIE_DEGRADED,
        answer_sustained(record, TREND_NARROW_PCIE,
                         width && max_width ? answer_of(width < max_width) : ANSWER_UNKNOWN),
        "the link is x%" PRIu64 " of x%" PRIu64, width, max_width);

    double limit = GEN3_REPLAYS_A_LANE * (double)(max_width ?: 16) *
                   (double)BIT(MIN(MAX(generation, 3), 8) - 3);
    uint64_t rise;
    enum answer is_fast =
        is_rising_fast(&record->pcie_replays, gpu, READING_PCIE_REPLAYS, limit, &rise);
    ledger_check(health, (int)position, REASON_PCIE_REPLAYS, is_fast,
                 "%" PRIu64 " new replays, where %.0f a minute is the limit", rise, limit);
}

/* A card with no bridge shows its links down from the start, and is well. */
static void check_nvlinks(struct health *health, unsigned position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    struct gpu_record *record = &health->records[position];
    uint64_t *seen_up = &record->memory.nvlinks_seen_up;
    uint64_t up = reading_value(&gpu->readings, READING_NVLINKS_UP);
    uint64_t fallen = *seen_up & reading_value(&gpu->readings, READING_NVLINKS_DOWN);

    if (up & ~*seen_up)
        ledger_mark_unsaved(health, UNSAVED_DETAILS);
    *seen_up |= up;
    ledger_check(health, (int)position, REASON_NVLINK_DOWN,
                 fallen           ? ANSWER_YES
                 : *seen_up & ~up ? ANSWER_UNKNOWN
                                  : ANSWER_NO,
                 "%u of %u links have gone down, the first being link %d", bit_count(fallen),
                 bit_count(*seen_up), fallen ? __builtin_ctzll(fallen) : 0);

    uint64_t crc_rise, recovery_rise;
    enum answer crc = is_rising_fast(&record->crc_errors, gpu, READING_NVLINK_CRC_ERRORS,
                                     CRC_ERRORS_LIMIT, &crc_rise);
    enum answer recoveries =
        is_rising_fast(&record->recoveries, gpu, READING_NVLINK_RECOVERIES, 0, &recovery_rise);
    /* Both windows start anew with the finding, so that they end, and can clear it, together. */
    bool is_bad = crc == ANSWER_YES || recoveries == ANSWER_YES;
    if (is_bad)
        record->crc_errors.start_poll = record->recoveries.start_poll = gpu->polls;
    ledger_check(health, (int)position, REASON_NVLINK_ERRORS,
                 is_bad ? ANSWER_YES : MIN(crc, recoveries),
                 "%" PRIu64 " new CRC errors, and %" PRIu64 " new replays or recoveries", crc_rise,
                 recovery_rise);
}

static void check_fabric(struct health *health, unsigned gpu)
{
    const struct readings *readings = &health->node->gpus[gpu].readings;
    uint64_t state = reading_value(readings, READING_FABRIC_STATE);
    uint64_t status = reading_value(readings, READING_FABRIC_STATUS);
    uint64_t summary = reading_value(readings, READING_FABRIC_SUMMARY);
    if (reading_has_failed(readings, READING_FABRIC_STATE))
        return;

    bool is_joining = state == FABRIC_NOT_STARTED || state == FABRIC_IN_PROGRESS;
    ledger_check(health, (int)gpu, REASON_FABRIC_NOT_READY, answer_of(is_joining),
                 "its registration with the fabric %s",
                 state == FABRIC_NOT_STARTED ? "has not started" : "is in progress");
    if (is_joining)
        return;
    bool is_done = state == FABRIC_COMPLETED;
    ledger_check(health, (int)gpu, REASON_FABRIC_UNHEALTHY,
                 answer_of(is_done && (status || summary == FABRIC_UNHEALTHY)),
                 "its registration ended with NVML code %" PRIu64 "%s", status,
                 summary == FABRIC_UNHEALTHY ? ", and the driver rates the fabric unhealthy" : "");
    ledger_check(health, (int)gpu, REASON_FABRIC_DEGRADED,
                 answer_of(is_done && summary == FABRIC_REDUCED),
                 "the driver rates the fabric as of limited capacity");
}

void check_links_and_clocks(struct health *health, unsigned gpu)
{
    check_clocks(health, gpu);
    check_pcie(health, gpu);
    check_nvlinks(health, gpu);
    check_fabric(health, gpu);
}
