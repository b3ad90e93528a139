#include "health/health.h"

#include "health/xid.h"

#include <inttypes.h>

/* NVML's UNKNOWN is at times a passing thing. */
enum { POLLS_TO_BE_UNRESPONSIVE = 3 };

static struct findings *findings_of(struct health *health, int gpu)
{
    return gpu == HEALTH_NODE ? &health->of_node : &health->of_gpu[gpu];
}

/* The first evidence is kept: it is what the person on call needs. */
PRINTF_LIKE(5, 6)
static void raise_finding(struct health *health, int gpu, struct verdict verdict, unsigned xid,
                          const char *format, ...)
{
    struct findings *findings = findings_of(health, gpu);
    if (findings->standing & BIT(verdict.reason))
        return;

    struct finding *finding = &findings->by_reason[verdict.reason];
    *finding = (struct finding){verdict, health->moment.wall_ms, xid};
    va_list args;
    va_start(args, format);
    text_vformat(finding->evidence, sizeof(finding->evidence), format, args);
    va_end(args);
    findings->standing |= BIT(verdict.reason);
    health->on_change(&(struct health_change){CHANGE_RAISED, gpu, finding}, health->context);
}

static void clear_finding(struct health *health, int gpu, enum reason reason)
{
    struct findings *findings = findings_of(health, gpu);
    if (!(findings->standing & BIT(reason)))
        return;
    findings->standing &= ~BIT(reason);
    health->on_change(&(struct health_change){CHANGE_CLEARED, gpu, &findings->by_reason[reason]},
                      health->context);
}

static struct verdict fence_for(enum reason reason, enum remedy remedy)
{
    return (struct verdict){reason, SEVERITY_FENCE, remedy};
}

/* Warns for as long as there is a problem. */
static void warn_of(struct health *health, int gpu, enum reason reason, const char *problem)
{
    if (*problem)
        raise_finding(health, gpu, (struct verdict){reason, SEVERITY_WARN}, 0, "%s", problem);
    else
        clear_finding(health, gpu, reason);
}

void health_witness(struct health *health, const struct gpu_event *event, struct moment moment)
{
    health->moment = moment;
    if (event->kind == GPU_EVENT_DOUBLE_BIT_ECC) {
        raise_finding(health, event->gpu, fence_for(REASON_UNCORRECTABLE_ECC, REMEDY_RESET), 0,
                      "the driver sent a double-bit ECC event");
        return;
    }
    const struct xid_rule *rule = xid_find_fatal(event->xid);
    if (rule)
        raise_finding(health, event->gpu, rule->verdict, event->xid, "Xid %u: %s", event->xid,
                      rule->meaning);
}

static bool is_overdue(const struct health *health, const struct pending_call *pending)
{
    return *pending->name &&
           pending->waited_ms >= (pending->is_startup ? health->limits.startup_timeout_ms
                                                      : health->limits.hang_timeout_ms);
}

static void review_hang(struct health *health, int gpu, const struct pending_call *pending)
{
    if (is_overdue(health, pending))
        raise_finding(health, gpu, fence_for(REASON_DRIVER_HUNG, REMEDY_REBOOT), 0,
                      "%s has not returned in %s", pending->name,
                      text_duration(pending->waited_ms).text);
    else
        clear_finding(health, gpu, REASON_DRIVER_HUNG);
}

static void review_slot(struct health *health, int position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    const struct gpu_slot *slot = node_slot_of(health->node, gpu) ?: &(struct gpu_slot){0};

    review_hang(health, position, &slot->pending);
    if (*slot->crashes_in)
        raise_finding(health, position, fence_for(REASON_DRIVER_CRASHED, REMEDY_RESET), 0,
                      "%s crashes the driver's library each time", slot->crashes_in);
    else if (!gpu->is_listed && !is_overdue(health, &slot->pending))
        raise_finding(health, position, fence_for(REASON_GPU_MISSING, REMEDY_REBOOT), 0,
                      "the driver no longer lists it%s%s", slot->open_failure.kind ? ": " : "",
                      slot->open_failure.text);
}

static void review_polls(struct health *health, int position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    const struct failure *failure = &gpu->failure;

    uint64_t errors = reading_value(&gpu->readings, READING_ECC_UNCORRECTED_VOLATILE);
    if (errors > 0)
        raise_finding(health, position, fence_for(REASON_UNCORRECTABLE_ECC, REMEDY_RESET), 0,
                      "the volatile uncorrected ECC count is %" PRIu64, errors);

    bool is_blind = gpu->polls && !failure->kind &&
                    !((gpu->readings.known | gpu->readings.unsupported) &
                      BIT(READING_ECC_UNCORRECTED_VOLATILE));
    warn_of(health, position, REASON_HEALTH_UNREADABLE,
            is_blind ? "reading the ECC counter fails" : "");

    if (failure->kind == FAILURE_LOST)
        raise_finding(health, position, fence_for(REASON_GPU_LOST, REMEDY_REBOOT), 0, "%s",
                      failure->text);
    else if (failure->kind == FAILURE_RESET_REQUIRED)
        raise_finding(health, position, fence_for(REASON_RESET_REQUIRED, REMEDY_RESET), 0, "%s",
                      failure->text);
    else if (failure->streak >= POLLS_TO_BE_UNRESPONSIVE || (failure->kind && !gpu->read_at_ms))
        raise_finding(health, position, fence_for(REASON_GPU_UNRESPONSIVE, REMEDY_RESET), 0,
                      "no query succeeds: %s", failure->text);
}

/* An index that no known GPU accounts for. The others are sound, so this only warns. */
static void review_unopened_slots(struct health *health)
{
    const struct node *node = health->node;
    uint64_t unopened = node->has_inventory ? low_bits(node->slot_count) : 0;
    FOR_EACH_BIT(i, node->known) {
        if (node_slot_of(node, &node->gpus[i]))
            unopened &= ~BIT(node->gpus[i].index);
    }
    if (!unopened) {
        clear_finding(health, HEALTH_NODE, REASON_GPU_MISSING);
        return;
    }
    unsigned index = __builtin_ctzll(unopened);
    const struct gpu_slot *slot = &node->slots[index];
    raise_finding(
        health, HEALTH_NODE, (struct verdict){REASON_GPU_MISSING, SEVERITY_WARN, REMEDY_REBOOT}, 0,
        "the driver counts %u GPUs but cannot open index %u: %s%s", node->slot_count, index,
        *slot->crashes_in         ? slot->crashes_in
        : slot->open_failure.kind ? slot->open_failure.text
                                  : slot->pending.name,
        *slot->crashes_in         ? " crashes"
        : slot->open_failure.kind ? ""
                                  : " does not return");
}

/* When every one of several GPUs is stuck, it is the driver that hangs. */
static const struct pending_call *driver_wide_call(const struct health *health)
{
    const struct node *node = health->node;
    bool are_all_stuck = node->slot_count > 1;
    for (unsigned index = 0; index < node->slot_count; index++)
        are_all_stuck &= is_overdue(health, &node->slots[index].pending);
    return are_all_stuck ? &node->slots[0].pending : &node->driver.pending;
}

static void review_driver(struct health *health)
{
    const struct node *node = health->node;
    const struct driver *driver = &node->driver;
    const struct finding *standing = &health->of_node.by_reason[REASON_DRIVER_UNAVAILABLE];

    review_hang(health, HEALTH_NODE, driver_wide_call(health));
    warn_of(health, HEALTH_NODE, REASON_EVENTS_UNAVAILABLE, driver->events_problem);
    warn_of(health, HEALTH_NODE, REASON_TOPOLOGY_UNKNOWN, driver->topology_problem);
    if (!text_equal(standing->evidence, driver->problem))
        clear_finding(health, HEALTH_NODE, REASON_DRIVER_UNAVAILABLE);
    if (*driver->problem) {
        bool has_gpus = node->known || node->bus.gpu_count > 0;
        struct verdict verdict = {REASON_DRIVER_UNAVAILABLE,
                                  has_gpus ? SEVERITY_FENCE : SEVERITY_NOTE, REMEDY_NONE};
        raise_finding(health, HEALTH_NODE, verdict, 0, "%s", driver->problem);
    }
}

void health_review(struct health *health, struct moment moment)
{
    health->moment = moment;
    review_driver(health);
    review_unopened_slots(health);
    FOR_EACH_BIT(position, health->node->known) {
        review_slot(health, position);
        review_polls(health, position);
    }
}

const struct finding *health_fence(const struct health *health, unsigned gpu)
{
    return findings_fence(&health->of_gpu[gpu]) ?: findings_fence(&health->of_node);
}

bool health_is_stale(const struct health *health, unsigned position)
{
    const struct gpu *gpu = &health->node->gpus[position];
    const struct health_limits *limits = &health->limits;
    bool is_failing = gpu->failure.kind && !gpu->readings.known;
    return !gpu->read_at_ms || is_failing || !gpu->is_listed || *health->node->driver.problem ||
           (health->of_gpu[position].standing & BIT(REASON_DRIVER_HUNG)) ||
           health->moment.now_ms - gpu->read_at_ms >
               2 * limits->poll_interval_ms + limits->hang_timeout_ms / 2;
}
