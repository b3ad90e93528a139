#include "devices/offer.h"

static bool device_equal(const struct device *a, const struct device *b)
{
    return text_equal(a->id, b->id) && a->gpu == b->gpu && a->numa_node == b->numa_node &&
           !a->fenced_for == !b->fenced_for;
}

bool offer_update(struct offer *offer, const struct node *node, const char *const *fenced_for)
{
    struct gpu_order order = node_order(node);
    size_t count = 0;
    bool has_changed = false;

    for (unsigned i = 0; i < order.count; i++) {
        const struct gpu *gpu = &node->gpus[order.at[i]];
        struct device device = {
            .gpu = order.at[i], .numa_node = gpu->numa_node, .fenced_for = fenced_for[order.at[i]]};
        if (!gpu->polls && !device.fenced_for)
            continue;
        memcpy(device.id, gpu->identity.uuid, sizeof(device.id));
        has_changed |= !device_equal(&device, &offer->devices[count]);
        offer->devices[count++] = device;
    }
    has_changed |= count != offer->count;
    offer->count = count;
    return has_changed;
}

const struct device *offer_find(const struct offer *offer, const char *id)
{
    for (size_t i = 0; i < offer->count; i++) {
        if (text_equal(offer->devices[i].id, id))
            return &offer->devices[i];
    }
    return NULL;
}

char *offer_visible_devices(const struct node *node, const struct device *const *devices,
                            size_t count)
{
    char *list = xcalloc(MIN(count, NODE_MAX_GPUS) + 1, GPU_UUID_BYTES);
    char *end = list;
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        if (seen & BIT(devices[i]->gpu))
            continue;
        end = stpcpy(stpcpy(end, seen ? "," : ""), node->gpus[devices[i]->gpu].identity.uuid);
        seen |= BIT(devices[i]->gpu);
    }
    return list;
}
