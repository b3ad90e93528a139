#include "state/mig.h"

#include <stdio.h>

struct sim_mig_name sim_mig_name(const struct sim_mig *mig, const struct sim_mig_device *device)
{
    const struct sim_profile *profile = &mig->profiles[device->profile];
    struct sim_mig_name name;
    if (device->slices == profile->slices)
        snprintf(name.text, sizeof(name.text), "%s", profile->name);
    else
        snprintf(name.text, sizeof(name.text), "%uc.%s", device->slices, profile->name);
    return name;
}

struct sim_profile sim_mig_whole(const struct sim_mig *mig)
{
    struct sim_profile whole = {0};
    for (size_t i = 0; i < ARRAY_LEN(mig->profiles); i++)
        if (mig->profiles[i].slices > whole.slices)
            whole = mig->profiles[i];
    return whole;
}

unsigned sim_mig_slot_count(const struct sim_mig *mig)
{
    unsigned slices = sim_mig_whole(mig).slices;
    return slices ? MIN(slices, SIM_MIG_SLOTS) : SIM_MIG_SLOTS;
}

unsigned sim_mig_memory_slices(const struct sim_mig *mig, unsigned profile)
{
    uint64_t whole = MAX(sim_mig_whole(mig).memory_mib, 1);
    uint64_t part = mig->profiles[profile].memory_mib;
    uint64_t nearest = (part * SIM_MEMORY_SLICES + whole / 2) / whole;
    return MAX(MIN(nearest, SIM_MEMORY_SLICES), 1);
}

int sim_mig_find(const struct sim_mig *mig, unsigned gi, unsigned ci)
{
    for (int slot = 0; slot < SIM_MIG_SLOTS; slot++) {
        const struct sim_mig_device *device = &mig->slots[slot];
        if (device->exists && device->gi == gi && (ci == SIM_ANY_INSTANCE || device->ci == ci))
            return slot;
    }
    return -1;
}

/* The driver numbers every instance that could exist, each GPU instance before its parts. */
unsigned sim_mig_cap(unsigned gpu_minor, unsigned gi, unsigned ci)
{
    unsigned first = (gpu_minor * SIM_GPU_INSTANCES + gi) * (1 + SIM_COMPUTE_INSTANCES);
    return SIM_CAP_MONITOR + 1 + first + (ci == SIM_ANY_INSTANCE ? 0 : 1 + ci);
}
