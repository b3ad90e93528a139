/* Facts to findings. Pure: time comes in as an argument, and news goes out through a callback. */
#pragma once

#include "health/finding.h"
#include "node/node.h"

enum { HEALTH_NODE = -1 }; /* In place of a GPU's position. */

struct moment {
    int64_t now_ms, wall_ms;
};

struct health_limits {
    int64_t poll_interval_ms, startup_timeout_ms, hang_timeout_ms;
};

enum change_kind { CHANGE_RAISED, CHANGE_CLEARED };

struct health_change {
    enum change_kind kind;
    int gpu; /* A position, or HEALTH_NODE. */
    const struct finding *finding;
};

struct health {
    const struct node *node;
    struct health_limits limits;
    void (*on_change)(const struct health_change *change, void *context);
    void *context;

    struct moment moment; /* Of the last call. */
    struct findings of_node;
    struct findings of_gpu[NODE_MAX_GPUS];
};

void health_witness(struct health *health, const struct gpu_event *event, struct moment moment);

/* Brings the findings into line with the facts. */
void health_review(struct health *health, struct moment moment);

/* Why a GPU is fenced, for a fault of its own or of the whole node; NULL if it is not. */
const struct finding *health_fence(const struct health *health, unsigned gpu);

/* Its readings are too old to pass for the present. */
bool health_is_stale(const struct health *health, unsigned gpu);
