#include "buffer.h"

#include <stdbool.h>
#include <time.h>

typedef struct {
    uint32_t kind, key;
    int64_t time, graph;
} Slot;

enum { CAPACITY = 1024 };

typedef struct {
    int64_t appended, saved, thread, due[MOST_KINDS];
    Slot slots[CAPACITY];
} Ring;

static Py_buffer view;
static Ring *ring;
static int64_t last_graph;
static bool follows_fetch;
static PyObject *subjects, *counter, *handler;

static inline int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* The slot is complete before it is counted, so a kill or a live reader never sees half of one. */
static inline void store(Slot slot) {
    ring->slots[(uint64_t)ring->appended % CAPACITY] = slot;
    __atomic_store_n(&ring->appended, ring->appended + 1, __ATOMIC_RELEASE);
    if (slot.kind != RELEASED && slot.kind != WAITED_FOR_CORE) {
        last_graph = slot.graph;
        follows_fetch =
            slot.kind == END_FETCH || slot.kind == END_OF_DATA || slot.kind == END_NEW_ITERATOR;
    }
}

int64_t buffer_append(uint32_t kind, uint32_t key, int64_t graph) {
    int64_t time = now();
    if (ring) {
        store((Slot){kind, key, time, graph});
    }
    return time;
}

/* 0 if the subject has no key yet. Looking up an int runs no Python code. */
static uint32_t key_by_id(PyObject *subject_id) {
    PyObject *entry = PyDict_GetItem(subjects, subject_id);
    PyObject *key = entry ? PyTuple_GetItem(entry, 0) : NULL;
    return key ? (uint32_t)PyLong_AsUnsignedLongMask(key) : 0;
}

static bool is_keyed(uint32_t kind) {
    return kind == BEGIN_FETCH || kind == END_NEW_ITERATOR || kind == BEGIN_UPDATE ||
           kind == END_UPDATE;
}

static bool is_followed(void) {
    return ring && ring->thread == (int64_t)PyThread_get_thread_ident();
}

/* False leaves the boundary to the handler, perhaps with an exception set. */
static inline bool append_unattended(uint32_t kind, PyObject *subject) {
    if (!is_followed()) {
        return false;
    }
    Slot slot = {.kind = kind, .graph = last_graph};
    if (is_keyed(kind) && subject != Py_None) {
        PyObject *subject_id = PyLong_FromVoidPtr(subject);
        slot.key = subject_id ? key_by_id(subject_id) : 0;
        Py_XDECREF(subject_id);
        if (slot.key == 0) {
            return false;
        }
    }
    if (counter && (kind == BEGIN_BACKWARD || follows_fetch)) {
        PyObject *count = PyObject_CallNoArgs(counter);
        slot.graph = count ? PyLong_AsLongLong(count) : -1;
        Py_XDECREF(count);
        if (slot.graph < 0 || !is_followed()) { /* The call may have let another thread run. */
            return false;
        }
    }
    slot.time = now();
    if (slot.time >= ring->due[kind] || ring->appended - ring->saved >= CAPACITY / 2) {
        return false;
    }
    store(slot);
    return true;
}

int buffer_emit(uint32_t kind, PyObject *subject) {
    if (append_unattended(kind, subject)) {
        return 0;
    }
    PyErr_Clear(); /* The handler meets the same error, and knows what to do about it. */
    if (handler == NULL) {
        return 0;
    }
    PyObject *held = Py_NewRef(handler); /* It may detach itself. */
    PyObject *result = PyObject_CallFunction(held, "IO", kind, subject);
    Py_DECREF(held);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int buffer_release(PyObject *subject_id) {
    uint32_t key = key_by_id(subject_id);
    if (key == 0) {
        return PyErr_Occurred() ? -1 : 0;
    }
    buffer_append(RELEASED, key, 0);
    return PyDict_DelItem(subjects, subject_id);
}

static PyObject *unless_none(PyObject *object) {
    return object == Py_None ? NULL : Py_NewRef(object);
}

int buffer_attach(PyObject *memory, PyObject *graph_counter, PyObject *new_handler) {
    Py_buffer new_view = {0};
    if (memory != Py_None) {
        if (PyObject_GetBuffer(memory, &new_view, PyBUF_WRITABLE) < 0) {
            return -1;
        }
        if (new_view.len != sizeof(Ring) || (uintptr_t)new_view.buf % _Alignof(Ring)) {
            PyBuffer_Release(&new_view);
            PyErr_Format(PyExc_ValueError, "the buffer must be %zu aligned bytes", sizeof(Ring));
            return -1;
        }
    }
    /* Releasing the old objects can run any Python code, so that comes last. */
    Py_buffer old_view = view;
    PyObject *old_counter = counter, *old_handler = handler;
    view = new_view;
    ring = new_view.buf;
    counter = unless_none(graph_counter);
    handler = unless_none(new_handler);
    PyBuffer_Release(&old_view);
    Py_XDECREF(old_counter);
    Py_XDECREF(old_handler);
    return 0;
}

/* A forked child shares the parent's mapping. Its reference to the handler is leaked on purpose. */
void buffer_leave_to_parent(void) {
    ring = NULL;
    handler = NULL;
}

PyObject *buffer_prepare(void) {
    if (subjects == NULL) {
        subjects = PyDict_New();
    }
    return subjects;
}
