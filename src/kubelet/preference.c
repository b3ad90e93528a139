#include "kubelet/preference.h"

#include "node/topology.h"

_Static_assert((int)NODE_MAX_GPUS <= (int)PLACEMENT_MAX_GPUS, "any node's GPUs can be placed");

void preference_score(struct link_scores *out, const struct offer *offer, const struct node *node)
{
    for (size_t a = 0; a < offer->count; a++) {
        for (size_t b = 0; b < a; b++)
            out->pair[a][b] = out->pair[b][a] =
                topology_pair(node, offer->devices[a].gpu, offer->devices[b].gpu).score;
    }
}

uint64_t preference_choose(const struct offer *offer, const struct link_scores *scores,
                           const V1beta1__ContainerPreferredAllocationRequest *request)
{
    uint64_t available = 0, required = 0, healthy = 0;
    for (size_t i = 0; i < request->n_available_device_ids; i++) {
        const struct device *device = offer_find(offer, request->available_device_ids[i]);
        if (device) {
            available |= BIT(device - offer->devices);
            healthy |= device->fenced_for ? 0 : BIT(device - offer->devices);
        }
    }
    for (size_t i = 0; i < request->n_must_include_device_ids; i++) {
        const struct device *device = offer_find(offer, request->must_include_device_ids[i]);
        if (!device)
            return 0;
        required |= BIT(device - offer->devices);
    }
    if (request->allocation_size <= 0 || (required & ~available))
        return 0;

    /* The kubelet may not have read our latest list yet, and Allocate would refuse a fenced one. */
    return placement_choose(scores, healthy | required, required, request->allocation_size);
}
