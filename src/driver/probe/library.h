#pragma once

#include "driver/protocol.h"

/* Finds and loads NVML, initialises it, and says how that went. */
struct message library_open(const char *driver_root);
