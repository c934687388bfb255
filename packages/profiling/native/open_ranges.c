#include "open_ranges.h"

#include "listeners.h"

typedef struct {
    uint64_t thread; /* unlike the system's id, never reused */
    uint64_t task;   /* its address, or 0 */
} Owner;

typedef struct Open {
    struct Open *next;
    uint64_t serial;
    Owner owner;
    Annotation *annotation;
    Opening opening;
    bool recorded;
    PyObject *close_mirrors;  /* or NULL */
    PyObject *task_reference; /* weak, for a range that a task pushed; else NULL */
} Open;

/* Lists by owner, newest first, so a range is found at once among those of many tasks. */
enum { FIRST_BITS = 10 };
static Open *first_buckets[1 << FIRST_BITS], **buckets = first_buckets, *spare;
static int bucket_bits = FIRST_BITS;
static uint64_t serials;

static inline uint64_t this_thread(void) {
    static _Thread_local uint64_t serial;
    return serial ? serial : (serial = ++serials);
}

static inline Owner owner_in(PyObject *task) {
    return (Owner){this_thread(), task == Py_None ? 0 : (uint64_t)(uintptr_t)task};
}

static inline Open **bucket_of(Owner owner) {
    return &buckets[(owner.thread + owner.task) * HASH_MULTIPLIER >> (64 - bucket_bits)];
}

/* Splits each list in two, keeping its order. Without the memory, the lists only stay longer. */
static void grow(void) {
    size_t count = (size_t)1 << bucket_bits;
    Open **old = buckets, **larger = PyMem_Calloc(2 * count, sizeof *larger);
    if (larger == NULL) {
        return;
    }
    buckets = larger;
    bucket_bits++;
    for (size_t i = 0; i < count; i++) {
        Open **ends[] = {&larger[2 * i], &larger[2 * i + 1]};
        for (Open *open = old[i]; open; open = open->next) {
            size_t half = bucket_of(open->owner) != &larger[2 * i];
            *ends[half] = open;
            ends[half] = &open->next;
        }
        *ends[0] = *ends[1] = NULL;
    }
    if (old != first_buckets) {
        PyMem_Free(old);
    }
}

/* Ranges are reused and never freed, so their number is the most that were ever open at once. */
static __attribute__((noinline)) Open *allocate(void) {
    static size_t allocated;
    if (++allocated > (size_t)8 << bucket_bits) {
        grow();
    }
    return PyMem_Malloc(sizeof(Open));
}

static inline void release(Open *open) {
    Py_DECREF(open->annotation);
    Py_XDECREF(open->close_mirrors);
    Py_XDECREF(open->task_reference);
    open->next = spare;
    spare = open;
}

static inline int announce(Open *open, PyObject *payload, PyObject *task) {
    if (open->opening == PUSHED && task != Py_None &&
        !(open->task_reference = PyWeakref_NewRef(task, NULL))) {
        return -1;
    }
    if (open_mirrors(open->annotation, payload, task != Py_None, &open->close_mirrors) < 0) {
        return -1;
    }
    open->recorded = is_recording();
    return open->recorded ? record_begin(open->annotation, payload, open->owner.task) : 0;
}

HOT int open_range(Annotation *annotation, PyObject *payload, Opening opening) {
    PyObject *task = current_task();
    if (task == NULL) {
        return -1;
    }
    Open *open = spare;
    if (open) {
        spare = open->next;
    } else if (!(open = allocate())) {
        Py_DECREF(task);
        PyErr_NoMemory();
        return -1;
    }
    Py_INCREF((PyObject *)annotation);
    *open = (Open){.owner = owner_in(task), .annotation = annotation, .opening = opening};
    int status = announce(open, payload, task);
    Py_DECREF(task);
    if (status < 0) {
        release(open);
        return -1;
    }
    Open **bucket = bucket_of(open->owner);
    open->serial = ++serials;
    open->next = *bucket;
    *bucket = open;
    return 0;
}

/* Python code may run other threads, and they may change the lists. So it is unlinked first. */
static inline int close_at(Open **link, uint64_t thread) {
    Open *open = *link;
    *link = open->next;
    open->annotation->open -= open->opening == ENTERED;
    int status = 0;
    /* From elsewhere, an end would land on the wrong thread's stack. */
    if (open->owner.thread == thread) {
        if (open->recorded) {
            recorder->write(STEPSCOPE_END, open->annotation->label, open->owner.task, NULL);
        }
        if (open->close_mirrors) {
            status = status_of(PyObject_CallNoArgs(open->close_mirrors));
        }
    }
    release(open);
    return status;
}

/* `key` is what closes a range: the annotation that was entered, or the domain of a push. */
static inline bool has_key(const Open *open, Opening opening, PyObject *key) {
    if (open->opening != opening) {
        return false;
    }
    PyObject *own = opening == ENTERED ? (PyObject *)open->annotation : open->annotation->domain;
    return own == key || (opening == PUSHED && PyUnicode_Compare(own, key) == 0);
}

static inline Open **find_owned(Owner owner, Opening opening, PyObject *key) {
    for (Open **link = bucket_of(owner); *link; link = &(*link)->next) {
        Open *open = *link;
        if (open->owner.thread == owner.thread && open->owner.task == owner.task &&
            has_key(open, opening, key)) {
            return link;
        }
    }
    return NULL;
}

/* Sets `*link` to the caller's own innermost range with this key, or to NULL. */
static inline int find_own(Opening opening, PyObject *key, Open ***link) {
    PyObject *task = current_task();
    if (task == NULL) {
        return -1;
    }
    Owner owner = owner_in(task);
    Py_DECREF(task);
    *link = find_owned(owner, opening, key);
    return 0;
}

/* The newest range with this key that is older than `before`, on `thread` unless that is 0. */
static Open **find_newest(uint64_t thread, Opening opening, PyObject *key, uint64_t before) {
    Open **newest = NULL;
    for (size_t i = 0; i < (size_t)1 << bucket_bits; i++) {
        for (Open **link = &buckets[i]; *link; link = &(*link)->next) {
            Open *open = *link;
            if ((thread == 0 || open->owner.thread == thread) && open->serial < before &&
                has_key(open, opening, key) && (!newest || open->serial > (*newest)->serial)) {
                newest = link;
            }
        }
    }
    return newest;
}

HOT int close_entered(Annotation *annotation) {
    PyObject *key = (PyObject *)annotation;
    uint64_t thread = this_thread();
    /* Where only one block is running, asyncio need not be asked whose this is. */
    Open **link = annotation->entered == 1 ? find_owned((Owner){thread, 0}, ENTERED, key) : NULL;
    if (link == NULL && find_own(ENTERED, key, &link) < 0) {
        return -1;
    }
    /* Unless this is one of the blocks that were only counted, it ends elsewhere than it began, as
     * a generator's can. */
    if (link == NULL && annotation->entered == annotation->open &&
        !(link = find_newest(thread, ENTERED, key, UINT64_MAX))) {
        link = find_newest(0, ENTERED, key, UINT64_MAX);
    }
    return link ? close_at(link, thread) : 0;
}

/* 1 if no running task will pop it, else 0; or -1 with an exception set. */
static int is_ownerless(const Open *open) {
    if (open->task_reference == NULL) {
        return 1;
    }
    PyObject *answer = CALL(hooks.is_over, open->task_reference);
    int over = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return over;
}

/* A notebook may push in one cell and pop in the next, and each cell may be a task. */
static int close_ownerless(uint64_t thread, PyObject *domain) {
    Open **link;
    for (uint64_t serial = UINT64_MAX; (link = find_newest(thread, PUSHED, domain, serial));) {
        serial = (*link)->serial;
        int ownerless = is_ownerless(*link);
        if (ownerless < 0) {
            return -1;
        }
        /* That ran Python, so the link must be found again. */
        if (ownerless && (link = find_newest(thread, PUSHED, domain, serial + 1))) {
            return close_at(link, thread);
        }
    }
    return status_of(CALL(hooks.warn_of_unmatched_pop, domain));
}

int close_pushed(PyObject *domain) {
    uint64_t thread = this_thread();
    Open **link;
    if (find_own(PUSHED, domain, &link) < 0) {
        return -1;
    }
    return link ? close_at(link, thread) : close_ownerless(thread, domain);
}
