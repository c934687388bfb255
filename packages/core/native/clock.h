/* CLOCK_MONOTONIC, in nanoseconds. The caller holds the stream's lock.
 *
 * Asking the system is half the cost of an event. So where the kernel itself trusts the processor's
 * cycle counter, events within some 50 microseconds of the last true reading are timed by that.
 */
#ifndef STEPSCOPE_CLOCK_H
#define STEPSCOPE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t time;
    uint64_t cycles;
} ClockReading;

typedef struct {
    bool has_counter;
    ClockReading anchor, origin; /* the last true reading, and the one that `rate` runs from */
    uint64_t rate;               /* nanoseconds a cycle, times 2^32 */
    uint64_t window;             /* cycles for which the anchor holds; 0 until the rate is known */
    int64_t latest;
} Clock;

void clock_prepare(Clock *clock);
int64_t clock_ask_system(Clock *clock);

static inline uint64_t clock_cycles(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

static inline int64_t clock_now(Clock *clock) {
    uint64_t since = clock_cycles() - clock->anchor.cycles;
    int64_t now = since < clock->window ? clock->anchor.time + (int64_t)(since * clock->rate >> 32)
                                        : clock_ask_system(clock);
    return clock->latest = now > clock->latest ? now : clock->latest;
}

#endif
