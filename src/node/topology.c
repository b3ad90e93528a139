#include "node/topology.h"

/* NVIDIA's weights: any NVLink outranks the best PCIe path. */
enum { SCORE_PER_PCIE_STEP = 10, SCORE_PER_NVLINK = 100 };

static unsigned nvlinks_seen_from(const struct gpu *from, const struct gpu *to)
{
    /* Through a switch the far end is the switch, and every link reaches every peer on it. */
    unsigned count = to->links.to_switch ? from->links.to_switch : 0;
    for (unsigned i = 0; i < from->links.peer_count; i++)
        count += pci_equal(from->links.peers[i], to->identity.pci);
    return count;
}

struct gpu_pair topology_pair(const struct node *node, unsigned a, unsigned b)
{
    const struct gpu *first = &node->gpus[a], *second = &node->gpus[b];
    struct gpu_pair pair = {
        .pcie = MIN(first->pcie_paths[b], second->pcie_paths[a]),
        .nvlinks_forward = nvlinks_seen_from(first, second),
        .nvlinks_back = nvlinks_seen_from(second, first),
    };
    pair.nvlinks = MIN(pair.nvlinks_forward, pair.nvlinks_back);
    pair.score = pair.nvlinks * SCORE_PER_NVLINK + pair.pcie * SCORE_PER_PCIE_STEP;
    return pair;
}

const char *topology_pcie_label(enum pcie_path path)
{
    static const char *const labels[PCIE_PATH_COUNT] = {"?",   "SYS", "NODE", "PHB",
                                                        "PXB", "PIX", "BRD"};
    return labels[path];
}
