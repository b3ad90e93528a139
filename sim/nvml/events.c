/* Event sets. Each is a reader of the node's one ring of events. */
#include "base/clock.h"
#include "nvml/call.h"

#include <pthread.h>
#include <string.h>

#define MAX_SETS 128
#define TYPE_BITS 16
#define WHOLE_GPU UINT32_MAX

struct nvmlEventSet_st {
    bool in_use;
    uint64_t next; /* The number of the first event not yet looked at. */
    uint16_t types[SIM_MAX_GPUS];
    uint64_t since[SIM_MAX_GPUS][TYPE_BITS]; /* The event count when each type was registered. */
};

/* A pool lets a stale handle be told from a live one. Unused sets take no memory. */
static struct nvmlEventSet_st sets[MAX_SETS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool is_live(nvmlEventSet_t set)
{
    uintptr_t offset = (uintptr_t)set - (uintptr_t)sets;
    return set && offset < sizeof(sets) && offset % sizeof(*set) == 0 && set->in_use;
}

static int64_t supported_types(struct call call)
{
    int64_t types = call.gpu->supported_events;
    if (types == SIM_ABSENT)
        return types;
    if (!sim_gpu_has_ecc(call.gpu))
        types &= ~(nvmlEventTypeSingleBitEccError | nvmlEventTypeDoubleBitEccError);
    if (call.gpu->mig_capable != 1)
        types &= ~nvmlEventMigConfigChange;
    if (sim_branch(call.node) < BRANCH_RECOVERY_ACTION)
        types &= ~(nvmlEventTypeGpuUnavailableError | nvmlEventTypeGpuRecoveryAction);
    return types;
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *out)
{
    struct call call = call_gpu(FN_nvmlDeviceGetSupportedEventTypes, device);
    return answer_ull(call, supported_types(call), out);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *out)
{
    nvmlReturn_t result = call_check(call_node(FN_nvmlEventSetCreate), out, true);
    if (result != NVML_SUCCESS)
        return result;
    pthread_mutex_lock(&mutex);
    size_t i = 0;
    while (i < MAX_SETS && sets[i].in_use)
        i++;
    if (i < MAX_SETS) {
        sets[i].in_use = true;
        sets[i].next = process_state()->event_count;
        memset(sets[i].types, 0, sizeof(sets[i].types));
        *out = &sets[i];
    }
    pthread_mutex_unlock(&mutex);
    return i < MAX_SETS ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set)
{
    struct call call = call_node(FN_nvmlEventSetFree);
    pthread_mutex_lock(&mutex);
    bool live = is_live(set);
    if (live)
        set->in_use = false;
    pthread_mutex_unlock(&mutex);
    return call_check(call, live, true);
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types,
                                      nvmlEventSet_t set)
{
    struct call call = call_gpu(FN_nvmlDeviceRegisterEvents, device);
    int64_t supported = supported_types(call);
    pthread_mutex_lock(&mutex);
    nvmlReturn_t result =
        call_check(call, is_live(set), supported != SIM_ABSENT && !(types & ~supported));
    if (result == NVML_SUCCESS) {
        int gpu = handle_index(device);
        FOR_EACH_BIT(bit, types & ~set->types[gpu])
            set->since[gpu][bit] = process_state()->event_count;
        set->types[gpu] |= types;
    }
    pthread_mutex_unlock(&mutex);
    return result;
}

static unsigned instance_id(unsigned id)
{
    return id == SIM_EVENT_NO_INSTANCE ? WHOLE_GPU : id;
}

static nvmlReturn_t take_event(struct sim_state *state, nvmlEventSet_t set, nvmlEventData_t *out)
{
    if (!is_live(set))
        return NVML_ERROR_INVALID_ARGUMENT;
    while (set->next < state->event_count) {
        uint64_t number = set->next++;
        struct sim_event event = state->events[number % SIM_EVENT_RING];
        bool overwritten = state->event_count - number >= SIM_EVENT_RING;
        bool forbidden =
            event.gi != SIM_EVENT_NO_INSTANCE && !state->node.gpus[event.gpu].mig_monitor;
        if (overwritten || forbidden || !(set->types[event.gpu] & event.type) ||
            number < set->since[event.gpu][__builtin_ctz(event.type)])
            continue;
        *out = (nvmlEventData_t){handle_of(event.gpu), event.type, event.data,
                                 instance_id(event.gi), instance_id(event.ci)};
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}

static nvmlReturn_t wait_for_event(enum sim_function function, nvmlEventSet_t set,
                                   nvmlEventData_t *out, size_t out_size, unsigned timeout_ms)
{
    nvmlReturn_t result = call_check(call_node(function), out, true);
    if (result != NVML_SUCCESS)
        return result;

    struct sim_state *state = process_state();
    int64_t deadline_us = clock_now_us() + timeout_ms * INT64_C(1000);
    for (;;) {
        uint32_t seen = state->changes;
        result = call_resume(function);
        if (result != NVML_SUCCESS)
            return result;

        nvmlEventData_t event;
        pthread_mutex_lock(&mutex);
        result = take_event(state, set, &event);
        pthread_mutex_unlock(&mutex);
        if (result == NVML_SUCCESS)
            memcpy(out, &event, out_size);
        if (result != NVML_ERROR_TIMEOUT || clock_now_us() >= deadline_us)
            return result;
        sim_state_wait(state, seen, deadline_us);
    }
}

/* The first version's struct ends before the instance ids. */
nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t *out, unsigned timeout_ms)
{
    return wait_for_event(FN_nvmlEventSetWait, set, out, offsetof(nvmlEventData_t, gpuInstanceId),
                          timeout_ms);
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *out, unsigned timeout_ms)
{
    return wait_for_event(FN_nvmlEventSetWait_v2, set, out, sizeof(*out), timeout_ms);
}
