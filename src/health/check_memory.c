/* What a poll says about a GPU's memory. The thresholds are DCGM's. */
#include "health/ledger.h"

#include <inttypes.h>

enum { RETIRED_PAGES_LIMIT = 63, DOUBLE_BIT_PAGES_TO_WATCH = 15, DOUBLE_BIT_PAGES_A_WEEK = 1 };
#define WEEK_MS (INT64_C(7) * 86400000)

static void excuse_errors(struct health *health, struct memory *memory, uint64_t count)
{
    if (memory->excused_ecc_errors != count)
        ledger_mark_unsaved(health, UNSAVED_FENCES);
    memory->excused_ecc_errors = count;
}

static void check_volatile_count(struct health *health, unsigned position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    struct gpu_record *record = &health->records[position];
    uint64_t count = reading_value(&gpu->readings, READING_ECC_UNCORRECTED_VOLATILE);
    const struct finding *standing = findings_get(&record->findings, REASON_UNCORRECTABLE_ECC);
    if (!reading_is_known(&gpu->readings, READING_ECC_UNCORRECTED_VOLATILE))
        return;

    bool is_contained = gpu->polls <= record->contained_until_poll && !standing &&
                        !reading_value(&gpu->readings, READING_RECOVERY_ACTION);
    if (is_contained || count < record->memory.excused_ecc_errors)
        excuse_errors(health, &record->memory, is_contained ? count : 0);
    if (count <= record->memory.excused_ecc_errors)
        return;

    char where[64] = "";
    uint64_t in_sram = reading_value(&gpu->readings, READING_ECC_UNCORRECTED_VOLATILE_SRAM);
    if (in_sram)
        TEXT_FORMAT(where, ", with %" PRIu64 " in SRAM, which cannot be remapped", in_sram);
    /* Latched, because the driver can clear this counter with no repair at all. */
    struct finding *finding = ledger_raise(
        health, (int)position, policy_for_reason(health->policy, REASON_UNCORRECTABLE_ECC), 0,
        "the volatile uncorrected ECC count is %" PRIu64 "%s", count, where);
    if (!standing)
        record->counter_raised_ms = health->moment.now_ms;
    if (!standing || finding->verdict.severity < SEVERITY_FENCE)
        finding->latch =
            (struct latch){.is_set = true, .poll = gpu->polls - 1, .signs = finding->latch.signs};
}

static void check_retired_pages(struct health *health, unsigned position)
{
    const struct readings *readings = &health->node->gpus[position].readings;
    struct memory *memory = &health->records[position].memory;
    uint64_t double_bit = reading_value(readings, READING_RETIRED_PAGES_DOUBLE_BIT);
    uint64_t total = double_bit + reading_value(readings, READING_RETIRED_PAGES_SINGLE_BIT);
    if (!reading_is_known(readings, READING_RETIRED_PAGES_DOUBLE_BIT) ||
        reading_has_failed(readings, READING_RETIRED_PAGES_SINGLE_BIT))
        return;

    /* The week stands still once it has been too many, so that the finding does too. */
    uint64_t added = double_bit - MIN(memory->retired_pages, double_bit);
    bool is_fast = memory->retired_pages_wall_ms && double_bit > DOUBLE_BIT_PAGES_TO_WATCH &&
                   added > DOUBLE_BIT_PAGES_A_WEEK;
    if (!is_fast && (!memory->retired_pages_wall_ms ||
                     health->moment.wall_ms - memory->retired_pages_wall_ms > WEEK_MS)) {
        memory->retired_pages = double_bit;
        memory->retired_pages_wall_ms = health->moment.wall_ms;
        ledger_mark_unsaved(health, UNSAVED_DETAILS);
    }
    ledger_check(health, (int)position, REASON_TOO_MANY_RETIRED_PAGES,
                 answer_of(total >= RETIRED_PAGES_LIMIT || is_fast),
                 "%" PRIu64 " pages are retired, %" PRIu64 " of them for double-bit errors%s",
                 total, double_bit, is_fast ? ", with more than one in a week" : "");
}

static void check_flag(struct health *health, unsigned gpu, enum reason reason, enum reading flag,
                       const char *evidence)
{
    ledger_check(health, (int)gpu, reason, answer_any(&health->node->gpus[gpu].readings, BIT(flag)),
                 "%s", evidence);
}

void check_memory(struct health *health, unsigned gpu)
{
    const struct readings *readings = &health->node->gpus[gpu].readings;

    check_volatile_count(health, gpu);
    check_retired_pages(health, gpu);
    check_flag(health, gpu, REASON_ROW_REMAP_FAILED, READING_REMAP_FAILED,
               "the row remap failure flag is set");
    check_flag(health, gpu, REASON_SRAM_THRESHOLD_EXCEEDED, READING_SRAM_THRESHOLD_EXCEEDED,
               "the SRAM error threshold flag is set");
    check_flag(health, gpu, REASON_UNREPAIRABLE_MEMORY, READING_UNREPAIRABLE_MEMORY,
               "the unrepairable memory flag is set");
    check_flag(health, gpu, REASON_INFOROM_CORRUPTED, READING_INFOROM_CORRUPTED,
               "the InfoROM fails its checksum");
    ledger_check(health, (int)gpu, REASON_MEMORY_REPAIR_PENDING,
                 answer_any(readings, PENDING_REPAIR_FLAGS), "a %s is pending",
                 reading_value(readings, READING_REMAP_PENDING)        ? "row remap"
                 : reading_value(readings, READING_RETIREMENT_PENDING) ? "page retirement"
                                                                       : "channel or TPC repair");
}
