#include "capture_events.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct Pushed {
    struct Pushed *outer;
    const Domain *domain;
    Name *name; /* NULL if it began while nothing recorded */
    int depth;
} Pushed;

typedef struct {
    Pushed *innermost;
    NameCache names;
} Thread;

static pthread_key_t thread_key;
static int key_error;

static void thread_free(void *pointer) {
    Thread *thread = pointer;
    for (Pushed *pushed = thread->innermost, *outer; pushed; pushed = outer) {
        outer = pushed->outer;
        name_release(pushed->name);
        free(pushed);
    }
    for (size_t i = 0; i < CACHED_NAMES; i++) {
        name_release(thread->names.slots[i]);
    }
    free(thread);
}

static void make_key(void) {
    key_error = pthread_key_create(&thread_key, thread_free);
}

int capture_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int error = pthread_once(&once, make_key);
    return error ? error : key_error;
}

static Thread *this_thread(void) {
    Thread *thread = pthread_getspecific(thread_key);
    if (thread == NULL && (thread = calloc(1, sizeof *thread)) &&
        pthread_setspecific(thread_key, thread) != 0) {
        free(thread);
        return NULL;
    }
    return thread;
}

static StepscopeValue integer(int64_t number) {
    return (StepscopeValue){.type = STEPSCOPE_INTEGER, .integer = number};
}

static StepscopeValue real(double number) {
    return (StepscopeValue){.type = STEPSCOPE_FLOAT, .real = number};
}

/* Its type is 0 if the event has no number. */
static StepscopeValue value_of(const NvtxEvent *event) {
    switch (event->payload_type) {
    case NVTX_UINT64:
        return event->payload.int64 < 0 ? real((double)event->payload.uint64)
                                        : integer(event->payload.int64);
    case NVTX_INT64:
        return integer(event->payload.int64);
    case NVTX_UINT32:
        return integer(event->payload.uint32);
    case NVTX_INT32:
        return integer(event->payload.int32);
    case NVTX_DOUBLE:
        return real(event->payload.real64);
    case NVTX_FLOAT:
        return real(event->payload.real32);
    default:
        return (StepscopeValue){0};
    }
}

/* Returns the name that it wrote, or NULL if it wrote nothing. */
static Name *write_event(StepscopeKind kind, Domain *domain, const NvtxEvent *event, uint64_t id) {
    static const NvtxEvent blank;
    event = event && event->size >= sizeof *event ? event : &blank;
    Thread *thread = recorder && *recorder->recording ? this_thread() : NULL;
    Name *name = thread ? name_of(&thread->names, domain, event) : NULL;
    if (name) {
        StepscopeValue value = value_of(event);
        recorder->write(kind, name->label, id, value.type ? &value : NULL);
    }
    return name;
}

void capture_mark(Domain *domain, const NvtxEvent *event) {
    write_event(STEPSCOPE_MARK, domain, event, 0);
}

uint64_t capture_start(Domain *domain, const NvtxEvent *event) {
    uint64_t id = recorder ? recorder->next_id() : 0;
    write_event(STEPSCOPE_START, domain, event, id);
    return id;
}

void capture_end(Domain *Py_UNUSED(domain), uint64_t id) {
    if (recorder && id) {
        recorder->write(STEPSCOPE_STOP, NULL, id, NULL);
    }
}

static Pushed **innermost_in(Thread *thread, const Domain *domain) {
    Pushed **link = &thread->innermost;
    while (*link && (*link)->domain != domain) {
        link = &(*link)->outer;
    }
    return link;
}

int capture_push(Domain *domain, const NvtxEvent *event) {
    Thread *thread = this_thread();
    Pushed *pushed = thread ? malloc(sizeof *pushed) : NULL;
    if (pushed == NULL) {
        return -1;
    }
    Pushed *parent = *innermost_in(thread, domain);
    Name *name = write_event(STEPSCOPE_BEGIN, domain, event, 0);
    if (name) {
        name->users++;
    }
    *pushed = (Pushed){thread->innermost, domain, name, parent ? parent->depth + 1 : 0};
    thread->innermost = pushed;
    return pushed->depth;
}

int capture_pop(Domain *domain) {
    Thread *thread = this_thread();
    Pushed **link = thread ? innermost_in(thread, domain) : NULL;
    if (link == NULL || *link == NULL) {
        return -1;
    }
    Pushed pushed = **link;
    free(*link);
    *link = pushed.outer;
    if (pushed.name) {
        recorder->write(STEPSCOPE_END, pushed.name->label, 0, NULL);
        name_release(pushed.name);
    }
    return pushed.depth;
}
