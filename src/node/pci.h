/* PCI addresses. NVML, sysfs and the kernel log each spell them differently, so they are compared
 * as numbers. A GPU is always function 0. */
#pragma once

#include "base/text.h"

struct pci_address {
    uint32_t domain;
    uint8_t bus, device;
    uint8_t is_known; /* Not a bool, since it arrives from the probe as any byte. */
};

/* Reads [DOMAIN:]BUS:DEVICE[.FUNCTION] in hex. Returns what follows it, or NULL. */
const char *pci_parse(const char *text, struct pci_address *out);

/* As sysfs has it, "0000:2b:00.0". Empty if unknown. */
struct short_text pci_text(struct pci_address address);

/* An unknown address equals none. */
bool pci_equal(struct pci_address a, struct pci_address b);
