#include "node/node.h"

int node_find_uuid(const struct node *node, const char *uuid)
{
    FOR_EACH_BIT(i, node->known) {
        if (text_equal(node->gpus[i].identity.uuid, uuid))
            return (int)i;
    }
    return -1;
}

int node_find_index(const struct node *node, unsigned index)
{
    FOR_EACH_BIT(i, node->known) {
        if (node->gpus[i].is_listed && node->gpus[i].index == (int)index)
            return (int)i;
    }
    return -1;
}

int node_add_gpu(struct node *node, const char *uuid)
{
    if (node->known == UINT64_MAX)
        return -1;
    int position = __builtin_ctzll(~node->known);
    node->gpus[position] = (struct gpu){.identity.minor = -1, .index = -1, .numa_node = -1};
    TEXT_COPY(node->gpus[position].identity.uuid, uuid);
    node->known |= BIT(position);
    node->layout_version++;
    return position;
}

const struct gpu_slot *node_slot_of(const struct node *node, const struct gpu *gpu)
{
    if (gpu->index < 0 || gpu->index >= (int)node->slot_count)
        return NULL;
    if (!gpu->is_listed && node_find_index(node, gpu->index) >= 0)
        return NULL;
    return &node->slots[gpu->index];
}

int64_t node_describe_startup(const struct node *node, char *out, size_t size)
{
    const struct pending_call *longest = &node->driver.pending;
    char who[16] = "it";
    for (unsigned index = 0; index < node->slot_count; index++) {
        const struct pending_call *pending = &node->slots[index].pending;
        if (*pending->name && pending->waited_ms > longest->waited_ms) {
            longest = pending;
            TEXT_FORMAT(who, "index %u", index);
        }
    }
    text_format(out, size, "%s is in %s after %s", who, *longest->name ? longest->name : "start-up",
                text_duration(longest->waited_ms).text);
    return longest->waited_ms;
}

struct gpu_order node_order(const struct node *node)
{
    struct gpu_order order = {0};
    FOR_EACH_BIT(i, node->known) {
        unsigned at = order.count++;
        for (; at > 0 && node->gpus[order.at[at - 1]].index > node->gpus[i].index; at--)
            order.at[at] = order.at[at - 1];
        order.at[at] = i;
    }
    return order;
}

struct short_text driver_cuda_text(const struct driver *driver)
{
    struct short_text out = {""};
    if (driver->cuda_version > 0)
        TEXT_FORMAT(out.text, "%d.%d", driver->cuda_version / 1000,
                    driver->cuda_version % 1000 / 10);
    return out;
}
