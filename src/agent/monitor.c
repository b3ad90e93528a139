#include "agent/monitor.h"

#include "agent/announce.h"
#include "base/clock.h"
#include "driver/supervisor.h"

struct monitor {
    struct monitor_spec spec;
    struct supervisor *supervisor;
    struct announcer announcer;
    struct node node;
    struct health health;
};

static struct moment now(void)
{
    return (struct moment){clock_now_ms(), clock_wall_ms()};
}

static void on_health_change(const struct health_change *change, void *context)
{
    struct monitor *monitor = context;
    announce_change(&monitor->health, change);
}

static void on_event(const struct gpu_event *event, void *context)
{
    struct monitor *monitor = context;
    health_witness(&monitor->health, event, now());
}

static void on_update(void *context)
{
    struct monitor *monitor = context;
    announce_facts(&monitor->announcer, &monitor->health);
    health_review(&monitor->health, now());
    monitor->spec.on_update(monitor->spec.context);
}

struct monitor *monitor_new(struct event_base *base, const struct monitor_spec *spec)
{
    const struct settings *settings = spec->settings;
    struct monitor *monitor = xcalloc(1, sizeof(*monitor));
    monitor->spec = *spec;
    monitor->health.node = &monitor->node;
    monitor->health.limits = (struct health_limits){
        settings->poll_interval_ms, settings->startup_timeout_ms, settings->hang_timeout_ms};
    monitor->health.on_change = on_health_change;
    monitor->health.context = monitor;

    struct supervisor_spec supervisor = {
        .platform = {settings->sys_root, settings->proc_root, settings->container_driver_root},
        .poll_interval_ms = settings->poll_interval_ms,
        .startup_timeout_ms = settings->startup_timeout_ms,
        .hang_timeout_ms = settings->hang_timeout_ms,
        .shows_probe_errors = spec->is_agent,
        .on_event = on_event,
        .on_update = on_update,
        .context = monitor,
    };
    monitor->supervisor = supervisor_new(base, &supervisor, &monitor->node);
    return monitor;
}

void monitor_free(struct monitor *monitor)
{
    if (!monitor)
        return;
    supervisor_free(monitor->supervisor);
    free(monitor);
}

bool monitor_has_no_driver(const struct monitor *monitor)
{
    const uint64_t fatal = BIT(REASON_DRIVER_UNAVAILABLE) | BIT(REASON_DRIVER_HUNG);
    return monitor->health.of_node.standing & fatal;
}

void monitor_snapshot(const struct monitor *monitor, struct snapshot *out)
{
    const struct node *node = &monitor->node;
    const struct findings *findings = &monitor->health.of_node;
    out->node = node;
    out->health = &monitor->health;
    out->source = monitor->spec.is_agent ? "agent" : "driver";
    out->is_ready = false;
    out->registrations = 0;

    if (findings->standing & BIT(REASON_DRIVER_HUNG)) {
        TEXT_FORMAT(out->state, "the driver hangs: %s",
                    findings->by_reason[REASON_DRIVER_HUNG].evidence);
    } else if (*node->driver.problem) {
        TEXT_FORMAT(out->state, "%s: %s",
                    monitor->spec.is_agent ? "waiting for the driver" : "no usable driver",
                    node->driver.problem);
    } else if (!node->has_inventory) {
        char wait[128];
        node_describe_startup(node, wait, sizeof(wait));
        TEXT_FORMAT(out->state, "the driver is starting: %s", wait);
    } else if (!node->known) {
        TEXT_FORMAT(out->state, "no GPU can be opened: %s",
                    findings->by_reason[REASON_GPU_MISSING].evidence);
    } else {
        TEXT_COPY(out->state, "the driver answers");
        out->is_ready = true;
    }
}
