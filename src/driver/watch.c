#include "driver/watch.h"

#include "base/clock.h"
#include "driver/diagnosis.h"

uint64_t watch_in_use(const struct watch *watch)
{
    uint64_t mask = 0;
    for (unsigned index = 0; index < watch->intake.node->slot_count; index++)
        mask |= watch->is_left_out[index] ? 0 : BIT(index);
    return mask;
}

uint64_t watch_failing(const struct watch *watch)
{
    uint64_t mask = 0;
    FOR_EACH_BIT(index, watch->intake.reported)
        mask |= intake_failure(&watch->intake, index)->kind ? BIT(index) : 0;
    return mask;
}

uint64_t watch_stuck(const struct watch *watch, int64_t for_ms)
{
    uint64_t mask = 0;
    FOR_EACH_BIT(index, watch_in_use(watch)) {
        struct lane_view view = probe_process_lane(watch->probe, index);
        mask |= view.call && view.waited_ms >= for_ms ? BIT(index) : 0;
    }
    return mask;
}

const struct failure *watch_common_failure(const struct watch *watch)
{
    const struct failure *longest = NULL;
    FOR_EACH_BIT(index, watch_in_use(watch)) {
        const struct failure *failure = intake_failure(&watch->intake, index);
        if (failure->kind > FAILURE_NO_ANSWER)
            continue;
        if (failure->kind != FAILURE_NO_ANSWER)
            return NULL;
        if (!longest || failure->streak > longest->streak)
            longest = failure;
    }
    return longest;
}

bool watch_is_frozen(const struct watch *watch)
{
    int64_t limit_ms = watch->timing->poll_interval_ms + watch->timing->hang_timeout_ms;
    FOR_EACH_BIT(index, watch->intake.reported) {
        struct lane_view view = probe_process_lane(watch->probe, index);
        if (view.call == CALL_NONE && view.waited_ms > limit_ms)
            return true;
    }
    return false;
}

static bool is_survey_stuck(const struct watch *watch)
{
    struct lane_view survey = probe_process_lane(watch->probe, LANE_TOPOLOGY);
    return survey.call && survey.waited_ms >= watch->timing->hang_timeout_ms;
}

static bool is_complete(const struct watch *watch)
{
    const struct intake *intake = &watch->intake;
    FOR_EACH_BIT(index, watch_in_use(watch) & ~intake->reported) {
        /* One that hung the last probe is not waited for again. */
        const struct pending_call *pending = &intake->node->slots[index].pending;
        if (pending->is_startup || pending->waited_ms < watch->timing->hang_timeout_ms)
            return false;
    }
    /* The first pod may come at once and deserves the topology, but can do without. */
    return !(intake->answered & ~intake->surveyed) || watch->is_left_out[LANE_TOPOLOGY] ||
           is_survey_stuck(watch);
}

static void settle_if_due(struct watch *watch)
{
    struct driver *driver = &watch->intake.node->driver;
    if (watch->is_settled || !watch->intake.has_driver ||
        (!is_complete(watch) &&
         probe_process_age_ms(watch->probe) < watch->timing->startup_timeout_ms))
        return;

    watch->is_settled = true;
    intake_settle(&watch->intake);
    const struct failure *failure = watch_common_failure(watch);
    if (failure)
        diagnose_failure(driver, failure);
    else
        diagnosis_set(driver, DRIVER_READY, "%s", "");
}

bool watch_take(struct watch *watch, const struct message *message, struct gpu_event *event)
{
    struct node *node = watch->intake.node;
    bool is_event = intake_apply(&watch->intake, message, clock_now_ms(), event);

    watch->has_spoken = true;
    if (message->type == MESSAGE_DRIVER) {
        node->driver.pending = (struct pending_call){0};
    } else if (message->type == MESSAGE_POLL || message->type == MESSAGE_OPEN_FAILED) {
        node->slots[message->index].pending = (struct pending_call){0};
        node->slots[message->index].crashes_in[0] = '\0';
    }
    /* Access can come back to a probe that had settled without it. */
    if (watch->is_settled && node->driver.state != DRIVER_READY && !watch_failing(watch))
        diagnosis_set(&node->driver, DRIVER_READY, "%s", "");
    settle_if_due(watch);
    return is_event;
}

static struct pending_call pending_in(const struct watch *watch, unsigned lane, bool has_reported)
{
    struct lane_view view = probe_process_lane(watch->probe, lane);
    struct pending_call pending = {.waited_ms = view.call ? view.waited_ms : 0};
    TEXT_COPY(pending.name, nvml_call_name(view.call));

    /* While one GPU is being brought up, the driver's locks can hold up calls about the others. */
    pending.is_startup = !watch->is_settled || !has_reported;
    if (!has_reported) {
        pending.waited_ms = probe_process_age_ms(watch->probe);
        if (view.call == CALL_NONE)
            TEXT_COPY(pending.name, "start-up");
    }
    return pending;
}

/* A hang outlives the probe that met it: only an answer ends it. */
static bool is_carried_over(const struct watch *watch, unsigned index)
{
    const struct pending_call *pending = &watch->intake.node->slots[index].pending;
    return !(watch->intake.reported & BIT(index)) && *pending->name &&
           pending->waited_ms > probe_process_age_ms(watch->probe) &&
           pending->waited_ms >= timing_suspicion_ms(watch->timing);
}

static void publish_pending_calls(struct watch *watch, int64_t elapsed_ms)
{
    struct node *node = watch->intake.node;
    if (!watch->has_spoken)
        node->driver.pending = pending_in(watch, LANE_STARTUP, false);
    for (unsigned index = 0; index < node->slot_count; index++) {
        struct gpu_slot *slot = &node->slots[index];
        if (*slot->crashes_in)
            slot->pending = (struct pending_call){0};
        else if (is_carried_over(watch, index))
            slot->pending.waited_ms += elapsed_ms;
        else if (watch->intake.has_driver)
            slot->pending = pending_in(watch, index, watch->intake.reported & BIT(index));
    }
}

static void publish_blind_spots(struct watch *watch)
{
    struct driver *driver = &watch->intake.node->driver;
    unsigned code = probe_process_event_failure(watch->probe);

    driver->events_problem[0] = driver->topology_problem[0] = '\0';
    if (watch->is_left_out[LANE_EVENTS])
        TEXT_COPY(driver->events_problem, "waiting for events crashes the driver's library");
    else if (code != NVML_SUCCESS)
        TEXT_FORMAT(driver->events_problem, "waiting for events gives %s",
                    nvml_code_name(code).text);

    if (watch->is_left_out[LANE_TOPOLOGY])
        TEXT_COPY(driver->topology_problem, "reading PCIe paths crashes the driver's library");
    else if (is_survey_stuck(watch))
        TEXT_FORMAT(driver->topology_problem, "%s does not return",
                    nvml_call_name(probe_process_lane(watch->probe, LANE_TOPOLOGY).call));
}

void watch_observe(struct watch *watch, int64_t now_ms, int64_t elapsed_ms)
{
    probe_process_observe(watch->probe, now_ms, elapsed_ms);
    settle_if_due(watch);
    publish_pending_calls(watch, elapsed_ms);
    publish_blind_spots(watch);
}
