/* Which devices a container should get, out of those that the kubelet has free. */
#pragma once

#include "deviceplugin.pb-c.h"
#include "devices/offer.h"
#include "placement/placement.h"

/* The scores between an offer's units, by their place in it. Only whole, unshared GPUs have any. */
void preference_score(struct link_scores *out, const struct offer *offer, const struct node *node);

/* Fills `answer` with IDs borrowed from the request, and with none if it cannot be met. The caller
 * frees answer->device_ids. */
void preference_choose(const struct offer *offer, const struct link_scores *scores, bool packs,
                       const V1beta1__ContainerPreferredAllocationRequest *request,
                       V1beta1__ContainerPreferredAllocationResponse *answer);
