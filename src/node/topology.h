/* How two GPUs are linked, from what each of them reported. */
#pragma once

#include "node/node.h"

/* The two ends can disagree, so each figure is that of the weaker direction: a doubtful link is
 * never preferred to a sure one. */
struct gpu_pair {
    enum pcie_path pcie;
    unsigned nvlinks;
    unsigned nvlinks_forward, nvlinks_back; /* As the first and the second GPU have it. */
    unsigned score;                         /* Higher is better. */
};

/* `a` and `b` are different positions. */
struct gpu_pair topology_pair(const struct node *node, unsigned a, unsigned b);

/* The abbreviations of `nvidia-smi topo -m`: "PIX", "SYS" and so on; "?" if unknown. */
const char *topology_pcie_label(enum pcie_path path);
