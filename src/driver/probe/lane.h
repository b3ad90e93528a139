/* How a probe's threads call the driver and speak to the agent. */
#pragma once

#include "driver/protocol.h"

struct nvml_functions {
#define X(symbol, ...) nvmlReturn_t (*symbol)(__VA_ARGS__);
    NVML_FUNCTIONS(X)
#undef X
};

/* NULL where the library lacks the symbol. */
extern struct nvml_functions nvml;

/* Makes a driver call, announced on this thread's lane. */
#define NVML(symbol, ...)       \
    (lane_enter(CALL_##symbol), \
     lane_leave(nvml.symbol ? nvml.symbol(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND))

void lane_enter(enum nvml_call call);
nvmlReturn_t lane_leave(nvmlReturn_t code);

/* This thread's latest call. */
struct call_result lane_last_result(void);

/* How long this thread's calls have taken, since it last asked. */
struct latency lane_take_latency(void);

/* Maps the board and sets up the naming of crashes. False if we were not started by the agent. */
bool lanes_init(int64_t poll_interval_ms);

void lane_join(unsigned lane);
void lane_start_thread(void *(*run)(void *), void *argument);

/* Sleeps until the next poll is due, which is the same instant for all lanes, or until woken. */
void lane_await_poll(void);

/* Brings a lane's next poll forward. However often this is called, polls stay a little apart. */
void lane_wake(unsigned lane);

/* Returns once the agent lets this lane make calls. */
void lane_await_admission(void);

void lane_note_event_failure(nvmlReturn_t code);

/* Exits if the agent has gone. */
void lane_send(const struct message *message);
