/* The node's live pods, and the GPUs that their containers hold. Pure. */
#pragma once

#include "base/text_list.h"
#include "node/node.h"

struct hold {
    char *container, *resource, *device_id;
    int gpu;               /* Its position; -1 if the ID is none of our GPUs'. */
    uint32_t gpu_instance; /* UNKNOWN_NUMBER for the whole GPU. */
};

struct pod {
    char *namespace, *name;
    struct text_list containers; /* Ordinary init containers are not among them. */
    bool has_claim;              /* Of DRA, which may have given it any GPU. */
    size_t hold_count;
    struct hold *holds;
};

/* Starts as zeros. */
struct roster {
    size_t count;
    struct pod *pods;
};

/* These copy and clean their texts. The pod is good until the next is added. */
struct pod *roster_add_pod(struct roster *roster, const char *namespace, const char *name);
void pod_add_container(struct pod *pod, const char *name);
void pod_add_hold(struct pod *pod, const char *resource,
                  const char *device_id); /* Of the last container. */

/* Sorts the pods, and ties each device ID to a GPU. It knows the IDs of the plugins that we replace
 * too, since in observe mode those are the ones in use. Call it again when the layout changes. */
void roster_resolve(struct roster *roster, const struct node *node);

bool pod_holds(const struct pod *pod, unsigned gpu, uint32_t gpu_instance);
const struct pod *roster_find(const struct roster *roster, const struct pod_names *names);
void roster_clear(struct roster *roster);
