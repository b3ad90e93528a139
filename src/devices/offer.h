/* GPUs to devices: what is offered under a resource name, and what a container is given for it.
 * Knows no kubelet. */
#pragma once

#include "node/node.h"

struct device {
    char id[GPU_UUID_BYTES];
    unsigned gpu; /* Its position in the node. */
    int numa_node;
    const char *fenced_for; /* A reason's name, static; NULL if it is healthy. */
};

struct offer {
    const char *resource;
    size_t count;
    struct device devices[NODE_MAX_GPUS]; /* In order of index. */
};

/* `fenced_for` has an entry for each position. A GPU that has not been read yet is left out, unless
 * it is fenced: it is not known to be healthy. Returns true if the offer has changed. */
bool offer_update(struct offer *offer, const struct node *node, const char *const *fenced_for);

/* NULL if there is none. */
const struct device *offer_find(const struct offer *offer, const char *id);

/* The value of NVIDIA_VISIBLE_DEVICES for these devices. The caller frees it. */
char *offer_visible_devices(const struct node *node, const struct device *const *devices,
                            size_t count);
