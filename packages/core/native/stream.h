/* The process's one stream of events. Every function is safe on any thread, without the GIL. */
#ifndef STEPSCOPE_STREAM_H
#define STEPSCOPE_STREAM_H

#include "stepscope_recorder.h"
#include "storage.h"

enum { LONGEST_THREAD_NAME = 64 };

typedef struct {
    uint32_t next_number, next_serial;
    int error;
} StreamEnd;

extern volatile int stream_recording;

/* Call once. `on_failure` runs, outside the lock, on the thread whose write failed. */
int stream_prepare(void (*on_failure)(void));

/* Takes ownership of the memory in `segments`. */
void stream_open(Segments segments, uint32_t next_serial);
StreamEnd stream_close(void);
int stream_error(void);

void stream_write(StepscopeKind kind, StepscopeLabel *label, uint64_t key,
                  const StepscopeValue *value);
/* Writes an event for another thread. It happened at `time`, or just now if that is NULL. */
void stream_write_for(uint64_t thread, StepscopeText name, const int64_t *time, StepscopeKind kind,
                      StepscopeLabel *label);
uint64_t stream_next_id(void);

/* All that was written to memory since the last call. The caller frees the blocks. */
Block *stream_drain(void);

bool stream_thread_is_named(void);
void stream_name_thread(StepscopeText name);

#endif
