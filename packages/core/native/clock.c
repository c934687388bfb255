#include "clock.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { WINDOW_CYCLES = 1 << 17, UNDISTURBED_CYCLES = 1000, BASELINE_NS = 2000000 };

void clock_prepare(Clock *clock) {
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (file) {
        char source[8];
        clock->has_counter =
            clock_cycles() && fgets(source, sizeof source, file) && strcmp(source, "tsc\n") == 0;
        fclose(file);
    }
}

/* A rate is used only if it agrees with the one before, which it will not after a suspend. */
static void calibrate(Clock *clock, ClockReading now) {
    if (now.time - clock->origin.time >= BASELINE_NS && now.cycles != clock->origin.cycles) {
        double rate = (double)(now.time - clock->origin.time) * 0x1p32 /
                      (double)(now.cycles - clock->origin.cycles);
        bool agrees = rate > 0.999 * (double)clock->rate && rate < 1.001 * (double)clock->rate;
        clock->window = agrees ? WINDOW_CYCLES : 0;
        clock->rate = rate < 0x1p40 ? (uint64_t)rate : 0;
        clock->origin = now;
    }
}

int64_t clock_ask_system(Clock *clock) {
    struct timespec time;
    uint64_t before = clock_cycles();
    clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t took = clock_cycles() - before;
    ClockReading now = {(int64_t)time.tv_sec * 1000000000 + time.tv_nsec, before + took / 2};
    if (clock->has_counter && took < UNDISTURBED_CYCLES) {
        clock->anchor = now;
        calibrate(clock, now);
    }
    return now.time;
}
