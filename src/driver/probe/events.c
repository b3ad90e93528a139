#include "driver/probe/events.h"

#include "base/clock.h"
#include "driver/probe/lane.h"

#include <pthread.h>

enum { WAIT_MS = 5000 };

/* Corrected errors come in storms and are counted by the poll, so they are not asked for. */
#define WANTED_EVENTS (nvmlEventTypeXidCriticalError | nvmlEventTypeDoubleBitEccError)

/* Held for reading to use the set from a GPU's lane, and for writing to replace it. */
static pthread_rwlock_t set_lock = PTHREAD_RWLOCK_INITIALIZER;
static nvmlEventSet_t set;
static unsigned set_generation;
static atomic_bool set_has_members;

static unsigned joined_generation[NODE_MAX_GPUS];
static _Atomic(nvmlDevice_t) devices[NODE_MAX_GPUS];

/* Lets the event thread start waiting the moment there is something to wait for. */
static pthread_mutex_t members_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t members_changed = PTHREAD_COND_INITIALIZER;

static bool register_device(nvmlDevice_t device)
{
    /* One unsupported bit fails the whole registration. */
    unsigned long long supported = 0;
    if (NVML(nvmlDeviceGetSupportedEventTypes, device, &supported) != NVML_SUCCESS)
        supported = WANTED_EVENTS;
    unsigned long long types = supported & WANTED_EVENTS;
    if (types == 0)
        return true;

    nvmlReturn_t code = NVML(nvmlDeviceRegisterEvents, device, types, set);
    if (code == NVML_ERROR_NOT_SUPPORTED && types == WANTED_EVENTS)
        code = NVML(nvmlDeviceRegisterEvents, device, nvmlEventTypeXidCriticalError, set);
    if (code == NVML_SUCCESS) {
        pthread_mutex_lock(&members_lock);
        set_has_members = true;
        pthread_cond_signal(&members_changed);
        pthread_mutex_unlock(&members_lock);
    }
    return code == NVML_SUCCESS || nvml_is_unsupported(code);
}

void events_watch(unsigned index, nvmlDevice_t device)
{
    devices[index] = device;
    if (pthread_rwlock_tryrdlock(&set_lock) != 0)
        return;
    if (set && joined_generation[index] != set_generation && register_device(device))
        joined_generation[index] = set_generation;
    pthread_rwlock_unlock(&set_lock);
}

/* Never waits for the lock: its holder may be stuck in the driver. */
static void replace_set(void)
{
    if (pthread_rwlock_trywrlock(&set_lock) != 0)
        return;
    if (set)
        NVML(nvmlEventSetFree, set);
    if (NVML(nvmlEventSetCreate, &set) != NVML_SUCCESS)
        set = NULL;
    set_generation++;
    set_has_members = false;
    pthread_rwlock_unlock(&set_lock);
}

static void await_members(void)
{
    pthread_mutex_lock(&members_lock);
    while (!set_has_members)
        pthread_cond_wait(&members_changed, &members_lock);
    pthread_mutex_unlock(&members_lock);
}

static void report(const nvmlEventData_t *event)
{
    for (unsigned index = 0; event->device && index < NODE_MAX_GPUS; index++) {
        if (devices[index] != event->device)
            continue;
        lane_send(&(struct message){
            .type = MESSAGE_EVENT,
            .index = index,
            .event = {event->eventType, event->eventData},
        });
        lane_wake(index); /* The counters and flags tell the rest of the story. */
    }
}

static nvmlReturn_t wait_for_event(void)
{
    /* The first version fills only the start of the struct. */
    nvmlEventData_t event = {0};
    nvmlReturn_t code = nvml.nvmlEventSetWait_v2 ? NVML(nvmlEventSetWait_v2, set, &event, WAIT_MS)
                                                 : NVML(nvmlEventSetWait, set, &event, WAIT_MS);
    if (code == NVML_SUCCESS)
        report(&event);
    return code;
}

static void *run(UNUSED void *argument)
{
    lane_join(LANE_EVENTS);
    for (;;) {
        lane_await_admission();
        if (set) {
            await_members();
            int64_t started_ms = clock_now_ms();
            nvmlReturn_t code = wait_for_event();
            if (code == NVML_SUCCESS)
                continue;
            if (code == NVML_ERROR_TIMEOUT) {
                if (clock_now_ms() - started_ms <= 1)
                    usleep(10000); /* It may time out early, and must not spin if it always does. */
                continue;
            }
        }
        /* An error here names no GPU, so it blames none: the polls will tell. */
        lane_await_poll();
        replace_set();
    }
    return NULL;
}

void events_start(void)
{
    if (!nvml.nvmlEventSetCreate || (!nvml.nvmlEventSetWait_v2 && !nvml.nvmlEventSetWait))
        return;
    replace_set();
    lane_start_thread(run, NULL);
}
