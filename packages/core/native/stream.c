/* Encodes events into checksummed chunks. docs/format.md gives the layout. */
#include "stream.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "clock.h"
#include "crc32.h"
#include "label.h"

#define CHUNK_MAGIC 0x6b4353f5u
#define LONGEST_OFFSET ((uint64_t)1 << 40)
#define WORDS(bytes) (((bytes) + 7) / 8)

enum { KIND_LABEL = 1, KIND_LANE = 2, HAS_BODY = 0x80 };
enum { CHUNK_HEADER_WORDS = 3, CHUNK_WORDS = 4096, LANE_WORDS = 4 + LONGEST_THREAD_NAME / 8 };

typedef struct {
    uint64_t serial; /* unlike the system's id, never reused */
    uint64_t id;
    size_t name_size;
    char name[LONGEST_THREAD_NAME];
    bool named;
} Thread;

static _Thread_local Thread this_thread;

static struct {
    atomic_flag lock;
    Clock clock;
    Storage storage;
    uint64_t *chunk; /* its header, or NULL between chunks */
    uint64_t *chunk_limit;
    int64_t base;
    uint32_t crc;
    uint32_t next_serial;
    uint64_t chunk_identity; /* unique across recordings, for labels to remember */
    uint64_t labels;
    uint64_t lane_thread, lane_task;
    uint64_t threads;
    Thread other; /* the last thread that another wrote for */
    int error;
    void (*on_failure)(void);
} stream = {.lock = ATOMIC_FLAG_INIT};

volatile int stream_recording;

/* A spin lock is half the price of a mutex, and under the GIL nobody waits for it. Its holder
 * never needs the GIL, so waiting for it with the GIL held cannot deadlock. */
static inline void lock(void) {
    while (atomic_flag_test_and_set_explicit(&stream.lock, memory_order_acquire)) {
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    }
}

static inline void unlock(void) {
    atomic_flag_clear_explicit(&stream.lock, memory_order_release);
}

static inline void put(uint64_t word) {
    *stream.storage.cursor++ = word;
    stream.crc = crc_add(stream.crc, word);
}

static void put_bytes(const char *bytes, size_t size) {
    for (size_t done = 0; done < size; done += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + done, size - done < 8 ? size - done : 8);
        put(word);
    }
}

/* One store publishes both the length and the checksum, so a kill can land anywhere. */
static inline void commit(void) {
    uint64_t used = (uint64_t)(stream.storage.cursor - stream.chunk - CHUNK_HEADER_WORDS);
    uint64_t word = used | (used ^ 0xffff) << 16 | (uint64_t)~stream.crc << 32;
    __atomic_store_n(&stream.chunk[2], word, __ATOMIC_RELEASE);
}

static int open_chunk(int64_t now, size_t words) {
    Storage *storage = &stream.storage;
    stream.chunk = NULL;
    words += CHUNK_HEADER_WORDS;
    int error = storage_check(storage);
    if (!error && (storage->memory == NULL || (size_t)(storage->limit - storage->cursor) < words)) {
        error = storage_advance(storage, words);
    }
    if (error) {
        return error;
    }
    size_t wanted = words > CHUNK_WORDS ? words : CHUNK_WORDS;
    size_t left = (size_t)(storage->limit - storage->cursor);
    storage_prefault(storage, wanted);
    stream.chunk = storage->cursor;
    stream.chunk_limit = storage->cursor + (wanted < left ? wanted : left);
    stream.base = now;
    stream.crc = ~0u;
    stream.chunk_identity++;
    stream.labels = stream.lane_thread = 0;
    put(CHUNK_MAGIC | (uint64_t)stream.next_serial++ << 32);
    put((uint64_t)now);
    storage->cursor++;
    commit();
    return 0;
}

static void put_lane(Thread *thread, uint64_t task) {
    if (thread->serial == 0) {
        thread->serial = ++stream.threads;
        thread->id = (uint64_t)syscall(SYS_gettid);
        if (!thread->named && prctl(PR_GET_NAME, thread->name) == 0) {
            thread->name_size = strlen(thread->name);
        }
    }
    put(KIND_LANE | HAS_BODY);
    put((16 + thread->name_size) << 32);
    put(thread->id);
    put(task);
    put_bytes(thread->name, thread->name_size);
    stream.lane_thread = thread->serial;
    stream.lane_task = task;
}

static void put_label(StepscopeLabel *label) {
    label->chunk = stream.chunk_identity;
    label->id = ++stream.labels;
    put(KIND_LABEL | HAS_BODY | label->id << 8);
    put((uint64_t)label->size << 32);
    put_bytes(label->bytes, label->size);
}

static void put_body(const uint64_t *id, const StepscopeValue *value, StepscopeText bytes) {
    put((value ? value->type : 0) | (uint64_t)(bytes.size + (id ? 8 : 0)) << 32);
    if (id) {
        put(*id);
    }
    put_bytes(bytes.bytes, bytes.size);
}

static inline int append(Thread *thread, int64_t now, StepscopeKind kind, StepscopeLabel *label,
                         uint64_t key, const StepscopeValue *value) {
    StepscopeText bytes = {0};
    if (value) {
        bool json = value->type == STEPSCOPE_JSON;
        bytes = json ? value->json : (StepscopeText){(const char *)&value->integer, 8};
    }
    bool has_id = kind == STEPSCOPE_START || kind == STEPSCOPE_STOP;
    uint64_t task = has_id ? 0 : key;

    size_t most = LANE_WORDS + 3 + WORDS(bytes.size) + (label ? 2 + WORDS(label->size) : 0);
    if (stream.chunk == NULL || (size_t)(stream.chunk_limit - stream.storage.cursor) < most ||
        (uint64_t)(now - stream.base) >= LONGEST_OFFSET) {
        int saved = errno; /* The caller may be between a system call and its check. */
        int error = open_chunk(now, most);
        errno = saved;
        if (error) {
            return error;
        }
    }
    if (thread->serial == 0 || thread->serial != stream.lane_thread || task != stream.lane_task) {
        put_lane(thread, task);
    }
    if (label && label->chunk != stream.chunk_identity) {
        put_label(label);
    }
    uint64_t head = kind | (label ? label->id << 8 : 0) | (uint64_t)(now - stream.base) << 24;
    if (value || has_id) {
        put(head | HAS_BODY);
        put_body(has_id ? &key : NULL, value, bytes);
    } else {
        put(head);
    }
    commit();
    return 0;
}

static inline void unlock_after_writing(int error) {
    if (error) {
        stream_recording = 0;
        stream.error = error;
    }
    unlock();
    if (error) {
        stream.on_failure();
    }
}

static void set_name(Thread *thread, StepscopeText name) {
    thread->name_size = name.size < LONGEST_THREAD_NAME ? name.size : LONGEST_THREAD_NAME;
    memcpy(thread->name, name.bytes, thread->name_size);
}

void stream_write(StepscopeKind kind, StepscopeLabel *label, uint64_t key,
                  const StepscopeValue *value) {
    if (!stream_recording) {
        return;
    }
    if (value && value->type == STEPSCOPE_JSON && value->json.size > STEPSCOPE_LONGEST_VALUE) {
        value = NULL;
    }
    lock();
    int64_t now = clock_now(&stream.clock);
    unlock_after_writing(stream_recording ? append(&this_thread, now, kind, label, key, value) : 0);
}

void stream_write_for(uint64_t thread, StepscopeText name, const int64_t *time, StepscopeKind kind,
                      StepscopeLabel *label) {
    lock();
    if (stream.other.serial == 0 || stream.other.id != thread) {
        stream.other = (Thread){.serial = ++stream.threads, .id = thread};
        set_name(&stream.other, name);
    }
    int64_t at = time ? *time : clock_now(&stream.clock);
    unlock_after_writing(stream_recording ? append(&stream.other, at, kind, label, 0, NULL) : 0);
}

uint64_t stream_next_id(void) {
    static _Atomic uint64_t last;
    return ++last;
}

void stream_open(Segments segments, uint32_t next_serial) {
    lock();
    storage_abandon(&stream.storage);
    stream.storage.segments = segments;
    stream.next_serial = next_serial;
    stream.chunk = NULL;
    stream.error = 0;
    stream_recording = 1;
    unlock();
}

StreamEnd stream_close(void) {
    lock();
    stream_recording = 0;
    stream.chunk = NULL;
    int error = stream.error ? stream.error : storage_check(&stream.storage);
    storage_finish(&stream.storage);
    StreamEnd end = {stream.storage.segments.next_number, stream.next_serial, error};
    unlock();
    return end;
}

int stream_error(void) {
    lock();
    int error = stream.error;
    unlock();
    return error;
}

Block *stream_drain(void) {
    lock();
    if (stream.storage.segments.stem == NULL) {
        stream.chunk = NULL;
        storage_finish(&stream.storage);
    }
    Block *blocks = storage_take(&stream.storage);
    unlock();
    return blocks;
}

bool stream_thread_is_named(void) {
    return this_thread.named;
}

void stream_name_thread(StepscopeText name) {
    this_thread = (Thread){.named = true};
    set_name(&this_thread, name);
}

/* The child shares the parent's mapping, and would write over its events. */
static void leave_parents_stream(void) {
    stream_recording = 0;
    stream.chunk = NULL;
    stream.error = 0;
    storage_abandon(&stream.storage);
    this_thread = (Thread){0};
    unlock();
}

int stream_prepare(void (*on_failure)(void)) {
    if (stream.on_failure) {
        return 0;
    }
    stream.on_failure = on_failure;
    crc_prepare();
    clock_prepare(&stream.clock);
    return pthread_atfork(lock, unlock, leave_parents_stream);
}
