#include "control/view.h"

#include "node/topology.h"

static void put_findings(json_t *owner, const struct findings *findings)
{
    json_t *list = json_put_array(owner, "findings");
    FOR_EACH_BIT(reason, findings->standing) {
        const struct finding *finding = &findings->by_reason[reason];
        json_t *item = json_add_object(list);
        json_put_text(item, "reason", reason_name(reason));
        json_put_text(item, "severity", severity_name(finding->verdict.severity));
        json_put_text(item, "remedy", remedy_name(finding->verdict.remedy));
        json_put_text(item, "since", text_time(finding->since_wall_ms).text);
        json_put_text(item, "evidence", finding->evidence);
        if (finding->xid)
            json_put_int(item, "xid", finding->xid);
    }
}

static void put_readings(json_t *owner, const struct readings *readings)
{
    json_t *object = json_put_object(owner, "readings");
    FOR_EACH_BIT(which, readings->known) {
        uint64_t value = MIN(readings->value[which], INT64_MAX);
        unsigned divisor = reading_divisor(which);
        json_object_set_new(object, reading_name(which),
                            divisor == 1 ? json_integer(value)
                                         : json_real((double)value / divisor));
    }
}

static json_t *add_gpu(json_t *list, const struct gpu *gpu)
{
    json_t *item = json_add_object(list);
    json_put_int(item, "index", gpu->index);
    json_put_text(item, "uuid", gpu->identity.uuid);
    json_put_text(item, "name", gpu->identity.name);
    json_put_text(item, "pci_bus_id", pci_text(gpu->identity.pci).text);
    if (gpu->identity.minor >= 0)
        json_put_int(item, "minor", gpu->identity.minor);
    if (gpu->numa_node >= 0)
        json_put_int(item, "numa_node", gpu->numa_node);
    return item;
}

static json_t *new_view(const struct snapshot *snapshot)
{
    json_t *view = must(json_object());
    json_put_text(view, "source", snapshot->source);
    json_put_text(view, "version", GPUWARDEN_VERSION);
    json_put_bool(view, "ready", snapshot->is_ready);
    json_put_text(view, "state", snapshot->state);
    json_put_bool(view, "complete", snapshot->node->has_inventory);
    return view;
}

json_t *view_status(const struct snapshot *snapshot)
{
    const struct node *node = snapshot->node;
    json_t *view = new_view(snapshot);

    json_t *driver = json_put_object(view, "driver");
    json_put_text(driver, "version", node->driver.version);
    json_put_text(driver, "cuda_version", driver_cuda_text(&node->driver).text);

    json_t *gpus = json_put_array(view, "gpus");
    struct gpu_order order = node_order(node);
    for (unsigned i = 0; i < order.count; i++) {
        unsigned position = order.at[i];
        json_t *item = add_gpu(gpus, &node->gpus[position]);
        json_put_bool(item, "fenced", health_fence(snapshot->health, position));
        json_put_bool(item, "stale", health_is_stale(snapshot->health, position));
        put_readings(item, &node->gpus[position].readings);
        put_findings(item, &snapshot->health->of_gpu[position]);
    }
    put_findings(view, &snapshot->health->of_node);
    return view;
}

static void add_link(json_t *list, const struct node *node, unsigned a, unsigned b)
{
    struct gpu_pair pair = topology_pair(node, a, b);
    char label[16];
    if (pair.nvlinks)
        TEXT_FORMAT(label, "NV%u", pair.nvlinks);
    else
        TEXT_COPY(label, topology_pcie_label(pair.pcie));

    json_t *item = json_add_object(list);
    json_put_int(item, "a", node->gpus[a].index);
    json_put_int(item, "b", node->gpus[b].index);
    json_put_text(item, "label", label);
    json_put_text(item, "pcie", topology_pcie_label(pair.pcie));
    json_put_int(item, "nvlinks", pair.nvlinks);
    json_put_int(item, "nvlinks_a_to_b", pair.nvlinks_forward);
    json_put_int(item, "nvlinks_b_to_a", pair.nvlinks_back);
    json_put_int(item, "score", pair.score);
}

json_t *view_topology(const struct snapshot *snapshot)
{
    const struct node *node = snapshot->node;
    json_t *view = new_view(snapshot);
    json_t *gpus = json_put_array(view, "gpus");
    json_t *links = json_put_array(view, "links");

    struct gpu_order order = node_order(node);
    for (unsigned i = 0; i < order.count; i++) {
        const struct gpu *gpu = &node->gpus[order.at[i]];
        if (!gpu->is_listed) /* Its index may be another's by now. */
            continue;
        json_put_int(add_gpu(gpus, gpu), "nvswitch_links", gpu->links.to_switch);
        for (unsigned j = i + 1; j < order.count; j++) {
            if (node->gpus[order.at[j]].is_listed)
                add_link(links, node, order.at[i], order.at[j]);
        }
    }
    return view;
}
