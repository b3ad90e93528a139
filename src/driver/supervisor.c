#include "driver/supervisor.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/timer.h"
#include "driver/intake.h"
#include "driver/probe_process.h"

enum {
    /* Killed, but held by the driver. At this many, no new probe starts until one has gone. */
    MAX_STUCK_PROBES = 3,
    CRASHES_TO_LEAVE_OUT = 3,
    /* A lane that was left out is tried again after this many polls, and twice as many each time.
     */
    FIRST_RETRY_POLLS = 30,
    RETRY_MAX_DOUBLINGS = 6,
    TICK_MAX_MS = 1000,
};

struct crash_record {
    unsigned count;
    int64_t last_ms;
    int64_t left_out_until_ms; /* 0 while the lane is in use. */
};

struct supervisor {
    struct event_base *base;
    struct supervisor_spec spec;
    struct node *node;
    struct timer tick, restart;
    struct event *update;
    int64_t tick_ms, ticked_at_ms;

    struct probe_process *probe; /* NULL between probes. */
    struct intake intake;
    bool has_spoken, is_settled;
    unsigned early_exits; /* Probes running that died unexplained before they settled. */

    struct probe_process *stuck[MAX_STUCK_PROBES];
    struct crash_record crashes[LANE_COUNT];
};

/* ---- Crashes ---- */

static int64_t retry_delay_ms(const struct supervisor *supervisor, unsigned crashes)
{
    unsigned doublings = MAX(crashes, CRASHES_TO_LEAVE_OUT) - CRASHES_TO_LEAVE_OUT;
    return supervisor->spec.poll_interval_ms * FIRST_RETRY_POLLS
           << MIN(doublings, RETRY_MAX_DOUBLINGS);
}

static bool is_left_out(const struct supervisor *supervisor, unsigned lane)
{
    return supervisor->crashes[lane].left_out_until_ms != 0;
}

static void fail_driver(struct supervisor *supervisor, const char *problem)
{
    supervisor->node->driver.state = DRIVER_FAILED;
    TEXT_COPY(supervisor->node->driver.problem, problem);
}

static void blame_lane(struct supervisor *supervisor, unsigned lane, const char *call)
{
    struct crash_record *record = &supervisor->crashes[lane];
    int64_t now_ms = clock_now_ms();
    if (now_ms - record->last_ms >
        MAX(2 * retry_delay_ms(supervisor, record->count), supervisor->spec.startup_timeout_ms))
        record->count = 0;
    record->last_ms = now_ms;
    if (++record->count < CRASHES_TO_LEAVE_OUT)
        return;
    record->left_out_until_ms = now_ms + retry_delay_ms(supervisor, record->count);
    if (lane < NODE_MAX_GPUS)
        TEXT_COPY(supervisor->node->slots[lane].crashes_in, call);
}

static void note_crash(struct supervisor *supervisor, const char *how)
{
    probe_process_observe(supervisor->probe, clock_now_ms(), 0);
    int lane = probe_process_crashed_lane(supervisor->probe);
    const char *call =
        lane < 0 ? "" : nvml_call_name(probe_process_lane(supervisor->probe, lane).call);

    /* Once it is the driver's standing problem, each repeat is no news. */
    if (supervisor->early_exits < CRASHES_TO_LEAVE_OUT)
        log_warn("probe crashed", "cause", how, "call", call, "index",
                 lane >= 0 && lane < NODE_MAX_GPUS ? text_int(lane).text : "", "next",
                 "start another");

    if (lane >= 0 && lane != LANE_STARTUP) {
        blame_lane(supervisor, lane, call);
    } else if (!supervisor->is_settled && ++supervisor->early_exits >= CRASHES_TO_LEAVE_OUT) {
        AUTO_FREE char *problem = xasprintf("the probe keeps dying as it starts, with %s%s%s", how,
                                            *call ? " in " : "", call);
        fail_driver(supervisor, problem);
    }
}

static void readmit_lanes(struct supervisor *supervisor, int64_t now_ms)
{
    for (unsigned lane = 0; lane < LANE_COUNT; lane++) {
        if (is_left_out(supervisor, lane) &&
            now_ms >= supervisor->crashes[lane].left_out_until_ms) {
            supervisor->crashes[lane].left_out_until_ms = 0;
            probe_process_leave_out(supervisor->probe, lane, false);
        }
    }
}

/* ---- One probe's life ---- */

static void request_update(struct supervisor *supervisor)
{
    event_active(supervisor->update, EV_TIMEOUT, 0);
}

static void settle_if_complete(struct supervisor *supervisor)
{
    const struct intake *intake = &supervisor->intake;
    if (supervisor->is_settled || !intake->has_driver)
        return;

    bool is_complete = true;
    FOR_EACH_BIT(index, low_bits(supervisor->node->slot_count) & ~intake->reported)
        is_complete &= is_left_out(supervisor, index);

    /* The first pod may come at once and deserves the topology, but can do without. */
    struct lane_view survey = probe_process_lane(supervisor->probe, LANE_TOPOLOGY);
    if (intake->answered & ~intake->surveyed)
        is_complete &= is_left_out(supervisor, LANE_TOPOLOGY) ||
                       (survey.call && survey.waited_ms >= supervisor->spec.hang_timeout_ms);

    if (is_complete ||
        probe_process_age_ms(supervisor->probe) >= supervisor->spec.startup_timeout_ms) {
        supervisor->is_settled = true;
        supervisor->early_exits = 0;
        intake_settle(&supervisor->intake);
    }
}

static void on_message(UNUSED struct probe_process *probe, const struct message *message,
                       void *context)
{
    struct supervisor *supervisor = context;
    struct node *node = supervisor->node;
    struct gpu_event event;

    supervisor->has_spoken = true;
    if (intake_apply(&supervisor->intake, message, clock_now_ms(), &event))
        supervisor->spec.on_event(&event, supervisor->spec.context);

    if (message->type == MESSAGE_DRIVER) {
        node->driver.pending = (struct pending_call){0};
    } else if (message->type == MESSAGE_POLL || message->type == MESSAGE_OPEN_FAILED) {
        node->slots[message->index].pending = (struct pending_call){0};
        node->slots[message->index].crashes_in[0] = '\0';
    }
    settle_if_complete(supervisor);
    request_update(supervisor);
}

static void restart_later(struct supervisor *supervisor)
{
    bool was_working = supervisor->is_settled;
    supervisor->probe = NULL;
    supervisor->is_settled = false;
    timer_after(&supervisor->restart, was_working ? 0 : supervisor->spec.poll_interval_ms);
    request_update(supervisor);
}

static void on_probe_exit(struct probe_process *probe, const char *how, void *context)
{
    struct supervisor *supervisor = context;
    if (probe == supervisor->probe) {
        bool gave_up = supervisor->has_spoken && !supervisor->intake.has_driver;
        if (!gave_up)
            note_crash(supervisor, how);
        restart_later(supervisor);
    }
    for (unsigned i = 0; i < MAX_STUCK_PROBES; i++) {
        if (supervisor->stuck[i] == probe)
            supervisor->stuck[i] = NULL;
    }
    probe_process_free(probe);
}

static struct probe_process **free_place_for_stuck(struct supervisor *supervisor)
{
    for (unsigned i = 0; i < MAX_STUCK_PROBES; i++) {
        if (!supervisor->stuck[i])
            return &supervisor->stuck[i];
    }
    return NULL;
}

static void abandon_probe(struct supervisor *supervisor)
{
    probe_process_kill(supervisor->probe);
    *free_place_for_stuck(supervisor) = supervisor->probe; /* start_probe saw to there being one. */
    restart_later(supervisor);
}

static void start_probe(void *context)
{
    struct supervisor *supervisor = context;
    struct probe_spec spec = {
        .driver_root = supervisor->spec.platform.driver_root,
        .poll_interval_ms = supervisor->spec.poll_interval_ms,
        .keeps_stderr = supervisor->spec.shows_probe_errors,
        .on_message = on_message,
        .on_exit = on_probe_exit,
        .context = supervisor,
    };
    for (unsigned lane = 0; lane < LANE_COUNT; lane++)
        spec.is_left_out[lane] = is_left_out(supervisor, lane);

    struct error err;
    if (!free_place_for_stuck(supervisor)) {
        fail_driver(supervisor, "three probes are stuck in the driver and cannot be killed; if "
                                "this lasts, reboot the node");
        restart_later(supervisor);
    } else if (probe_process_start(supervisor->base, &spec, &supervisor->probe, &err) < 0) {
        fail_driver(supervisor, err.text);
        restart_later(supervisor);
    } else {
        supervisor->node->driver.probe_starts++;
        supervisor->intake = (struct intake){supervisor->node, &supervisor->spec.platform};
        supervisor->has_spoken = false;
    }
}

/* ---- Watching the board ---- */

static struct pending_call pending_in(const struct supervisor *supervisor, unsigned lane,
                                      bool has_reported)
{
    struct lane_view view = probe_process_lane(supervisor->probe, lane);
    struct pending_call pending = {.waited_ms = view.waited_ms};
    TEXT_COPY(pending.name, nvml_call_name(view.call));

    /* While one GPU is being brought up, the driver's locks can hold up calls about the others. */
    pending.is_startup = !supervisor->is_settled || !has_reported;
    if (!has_reported) {
        pending.waited_ms = probe_process_age_ms(supervisor->probe);
        if (view.call == CALL_NONE)
            TEXT_COPY(pending.name, "start-up");
    }
    return pending;
}

/* A hang outlives the probe that met it: only an answer ends it. */
static bool is_carried_over(const struct supervisor *supervisor, unsigned index)
{
    const struct pending_call *pending = &supervisor->node->slots[index].pending;
    return !(supervisor->intake.reported & BIT(index)) && *pending->name &&
           pending->waited_ms > probe_process_age_ms(supervisor->probe) &&
           pending->waited_ms >= supervisor->spec.hang_timeout_ms / 4;
}

static void publish_pending_calls(struct supervisor *supervisor, int64_t elapsed_ms)
{
    struct node *node = supervisor->node;
    if (!supervisor->has_spoken)
        node->driver.pending = pending_in(supervisor, LANE_STARTUP, false);
    for (unsigned index = 0; index < node->slot_count; index++) {
        struct gpu_slot *slot = &node->slots[index];
        if (is_carried_over(supervisor, index))
            slot->pending.waited_ms += elapsed_ms;
        else if (supervisor->intake.has_driver && !*slot->crashes_in)
            slot->pending = pending_in(supervisor, index, supervisor->intake.reported & BIT(index));
    }
}

static void publish_blind_spots(struct supervisor *supervisor)
{
    struct driver *driver = &supervisor->node->driver;
    struct lane_view survey = probe_process_lane(supervisor->probe, LANE_TOPOLOGY);
    unsigned code = probe_process_event_failure(supervisor->probe);

    driver->events_problem[0] = driver->topology_problem[0] = '\0';
    if (is_left_out(supervisor, LANE_EVENTS))
        TEXT_COPY(driver->events_problem, "waiting for events crashes the driver's library");
    else if (code != NVML_SUCCESS)
        TEXT_FORMAT(driver->events_problem, "waiting for events gives %s",
                    nvml_code_name(code).text);

    if (is_left_out(supervisor, LANE_TOPOLOGY))
        TEXT_COPY(driver->topology_problem, "reading PCIe paths crashes the driver's library");
    else if (survey.call && survey.waited_ms >= supervisor->spec.hang_timeout_ms)
        TEXT_FORMAT(driver->topology_problem, "%s does not return", nvml_call_name(survey.call));
}

/* A lane that is in no call and yet takes no step: the process is stopped, or half dead. */
static bool is_frozen(const struct supervisor *supervisor)
{
    int64_t limit_ms = supervisor->spec.poll_interval_ms + supervisor->spec.hang_timeout_ms;
    FOR_EACH_BIT(index, supervisor->intake.reported) {
        struct lane_view view = probe_process_lane(supervisor->probe, index);
        if (view.call == CALL_NONE && view.waited_ms > limit_ms)
            return true;
    }
    return false;
}

static void on_tick(void *context)
{
    struct supervisor *supervisor = context;
    int64_t now_ms = clock_now_ms();
    /* A late tick means that we were not running, and then most likely neither was the probe. */
    int64_t elapsed_ms = MIN(now_ms - supervisor->ticked_at_ms, 2 * supervisor->tick_ms);
    supervisor->ticked_at_ms = now_ms;
    request_update(supervisor);
    if (!supervisor->probe)
        return;

    probe_process_observe(supervisor->probe, now_ms, elapsed_ms);
    readmit_lanes(supervisor, now_ms);
    settle_if_complete(supervisor);
    publish_pending_calls(supervisor, elapsed_ms);
    publish_blind_spots(supervisor);

    if (probe_process_crashed_lane(supervisor->probe) >= 0) {
        /* It cannot finish dying while another of its threads is held by the driver. */
        note_crash(supervisor, "a fatal signal");
        abandon_probe(supervisor);
    } else if (is_frozen(supervisor)) {
        log_warn("probe stopped running", "next", "start another");
        abandon_probe(supervisor);
    }
}

static void on_update(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct supervisor *supervisor = context;
    supervisor->spec.on_update(supervisor->spec.context);
}

struct supervisor *supervisor_new(struct event_base *base, const struct supervisor_spec *spec,
                                  struct node *node)
{
    struct supervisor *supervisor = xcalloc(1, sizeof(*supervisor));
    supervisor->base = base;
    supervisor->spec = *spec;
    supervisor->node = node;
    supervisor->update = must(evtimer_new(base, on_update, supervisor));
    supervisor->tick_ms = MIN(MIN(spec->poll_interval_ms, TICK_MAX_MS), spec->hang_timeout_ms / 10);
    supervisor->tick_ms = MAX(supervisor->tick_ms, 5);
    supervisor->ticked_at_ms = clock_now_ms();
    timer_init(&supervisor->restart, base, start_probe, supervisor);
    timer_init(&supervisor->tick, base, on_tick, supervisor);
    timer_every(&supervisor->tick, supervisor->tick_ms);
    start_probe(supervisor);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    probe_process_free(supervisor->probe);
    for (unsigned i = 0; i < MAX_STUCK_PROBES; i++)
        probe_process_free(supervisor->stuck[i]);
    timer_clear(&supervisor->tick);
    timer_clear(&supervisor->restart);
    event_free(supervisor->update);
    free(supervisor);
}
