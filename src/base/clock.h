#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

/* Monotonic, the same in every process, and never 0. All deadlines use it. */
int64_t clock_now_ms(void);
int64_t clock_now_us(void);

/* Unix time, only for showing to people. */
int64_t clock_wall_ms(void);

struct timeval clock_timeval(int64_t duration_ms);
struct timespec clock_timespec(int64_t ms);
