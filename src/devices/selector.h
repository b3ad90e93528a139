/* The words by which a config picks GPUs: an index, a UUID, a bus address, or a pattern of the
 * product name. Pure. */
#pragma once

#include "devices/offer.h"

bool selector_picks_gpu(const char *selector, const struct gpu *gpu);

/* A MIG device is picked with its GPU, by "GPU:INDEX", or by its own UUID. */
bool selector_picks_unit(const char *selector, const struct node *node, const struct unit *unit);

/* The whole of the text, in any letter case, with * for anything. */
bool pattern_matches(const char *pattern, const char *text);

/* The positions of the GPUs that a list with commas leaves out. Adds each selector that picks
 * nothing to `idle`, unless that is NULL. */
uint64_t selectors_exclude(const char *list, const struct node *node, struct text_list *idle);

/* Marks those GPUs in the node, and the indexes and addresses with no GPU behind them too. */
void selectors_mark_excluded(const char *list, struct node *node);
