/* Which devices a container should get, out of those that the kubelet has free. */
#pragma once

#include "deviceplugin.pb-c.h"
#include "devices/offer.h"
#include "placement/placement.h"

/* The scores between an offer's devices, by their place in it. */
void preference_score(struct link_scores *out, const struct offer *offer, const struct node *node);

/* A mask of places in the offer; 0 if the request cannot be met. */
uint64_t preference_choose(const struct offer *offer, const struct link_scores *scores,
                           const V1beta1__ContainerPreferredAllocationRequest *request);
