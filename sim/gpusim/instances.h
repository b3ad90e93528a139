/* Making and destroying a GPU's MIG devices, for the verb `mig` and for descriptions. */
#pragma once

#include "gpusim/keys.h"

/* The key of a GPU that lists its MIG devices. Its value is not text, so it is in no table. */
#define INSTANCES_KEY "mig"

/* What is NULL or SIM_ANY_INSTANCE is chosen as the driver would. */
struct instance_request {
    const char *profile, *uuid;
    uint64_t slot, gi, ci;
};

/* Returns the slot. -ENOSPC if the GPU has no room. */
int instances_create(struct sim_gpu *gpu, struct instance_request request, struct error *err);
void instances_destroy_all(struct sim_gpu *gpu);

/* Checks that the GPU's other keys allow its MIG mode and devices. */
int instances_check(const struct sim_gpu *gpu, struct error *err);

int instances_parse(struct sim_gpu *gpu, json_t *list, struct error *err);
json_t *instances_render(const struct sim_gpu *gpu);
