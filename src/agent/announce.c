#include "agent/announce.h"

#include "base/log.h"

static void introduce(const struct gpu *gpu)
{
    const struct gpu_identity *identity = &gpu->identity;
    log_info("GPU found", "gpu", identity->uuid, "pci", pci_text(identity->pci).text, "index",
             text_int(gpu->index).text, "name", identity->name);

    char names[600] = "";
    FOR_EACH_BIT(which, gpu->readings.unsupported)
        TEXT_APPEND(names, "%s%s", *names ? "," : "", reading_name(which));
    if (*names)
        log_info("unsupported readings", "gpu", identity->uuid, "readings", names);
}

static void announce_slow_start(struct announcer *announcer, const struct health *health)
{
    char wait[128];
    if (announcer->said_slow_start || health->node->has_inventory ||
        node_describe_startup(health->node, wait, sizeof(wait)) < health->limits.hang_timeout_ms)
        return;
    announcer->said_slow_start = true;
    AUTO_FREE char *next = xasprintf("wait up to %s in all, then serve the GPUs that answer",
                                     text_duration(health->limits.startup_timeout_ms).text);
    log_info("the driver is slow to start", "cause", wait, "next", next);
}

void announce_facts(struct announcer *announcer, const struct health *health)
{
    const struct node *node = health->node;
    announce_slow_start(announcer, health);

    bool is_ready = node->driver.state == DRIVER_READY;
    if (is_ready && !announcer->said_driver_ready)
        log_info("driver ready", "version", node->driver.version, "cuda",
                 driver_cuda_text(&node->driver).text, "gpus", text_int(node->slot_count).text);
    announcer->said_driver_ready = is_ready;

    if (!is_ready || node->known == announcer->introduced)
        return;
    struct gpu_order order = node_order(node);
    for (unsigned i = 0; i < order.count; i++) {
        const struct gpu *gpu = &node->gpus[order.at[i]];
        if (gpu->polls && !(announcer->introduced & BIT(order.at[i]))) {
            introduce(gpu);
            announcer->introduced |= BIT(order.at[i]);
        }
    }
}

static const char *headline(const struct health_change *change)
{
    const struct verdict *verdict = &change->finding->verdict;
    if (change->kind == CHANGE_CLEARED)
        return "finding cleared";
    if (verdict->severity != SEVERITY_FENCE)
        return "finding raised";
    return change->gpu == HEALTH_NODE ? "all GPUs fenced" : "GPU fenced";
}

void announce_change(const struct health *health, const struct health_change *change)
{
    const struct finding *finding = change->finding;
    bool is_news = change->kind == CHANGE_RAISED;
    enum log_level level =
        is_news && finding->verdict.severity > SEVERITY_NOTE ? LOG_LEVEL_WARN : LOG_LEVEL_INFO;

    if (finding->verdict.reason == REASON_DRIVER_UNAVAILABLE) {
        if (is_news)
            log_at(level, "waiting for the driver", "cause", finding->evidence, "next",
                   health->node->known ? "all GPUs are fenced until it answers" : "");
        return;
    }

    const struct gpu_identity *identity = change->gpu == HEALTH_NODE
                                              ? &(struct gpu_identity){0}
                                              : &health->node->gpus[change->gpu].identity;
    log_at(level, headline(change), "gpu", identity->uuid, "pci", pci_text(identity->pci).text,
           "reason", reason_name(finding->verdict.reason), "xid",
           finding->xid ? text_int(finding->xid).text : "", "evidence",
           is_news ? finding->evidence : "", "remedy",
           is_news ? remedy_name(finding->verdict.remedy) : "");
}
