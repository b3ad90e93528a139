/* The questions that the probe asks about a GPU. */
#pragma once

#include "driver/protocol.h"

/* An identity message and *device, or a message that says why there is none. */
struct message query_identity(unsigned index, nvmlDevice_t *device);

struct message query_readings(unsigned index, nvmlDevice_t device);

/* Brings *known up to date, and returns true if it has changed. */
bool query_mig(nvmlDevice_t device, struct mig *known);

/* Sends its messages itself. */
void report_processes(unsigned index, nvmlDevice_t device);

struct message query_links(unsigned index, nvmlDevice_t device);

/* Its PCIe paths to `peers`, a mask of indexes into `devices`. */
struct message query_paths(unsigned index, const nvmlDevice_t *devices, uint64_t peers);

/* ---- Shared by those ---- */

struct pci_address query_pci_address(const nvmlPciInfo_t *info);

/* How many link numbers to try. Those past the last answer with an error. */
unsigned query_nvlink_count(nvmlDevice_t device);
