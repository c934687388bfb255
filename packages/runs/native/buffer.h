/* The ring buffer of boundaries. _schema/boundaries.py gives its layout. All calls need the GIL. */
#ifndef STEPSCOPE_BUFFER_H
#define STEPSCOPE_BUFFER_H

#include <Python.h>

#include <stdint.h>

enum {
    BEGIN_FETCH = 1,
    END_FETCH = 2,
    END_OF_DATA = 3,
    END_NEW_ITERATOR = 5,
    BEGIN_BACKWARD = 6,
    BEGIN_UPDATE = 10,
    END_UPDATE = 11,
    BEGIN_SCALED_UPDATE = 12,
    BEGIN_INNER_UPDATE = 13,
    RELEASED = 19,
    WAITED_FOR_CORE = 21,
    MOST_KINDS = 29,
};

/* Call once. Returns the dict from a subject's id to (key, weak reference), or NULL. */
PyObject *buffer_prepare(void);

/* `memory` and `graph_counter` may be None. With no handler, boundaries are ignored. */
int buffer_attach(PyObject *memory, PyObject *graph_counter, PyObject *handler);

/* Appends a boundary unconditionally, and returns its time. */
int64_t buffer_append(uint32_t kind, uint32_t key, int64_t graph);

/* Appends a boundary, or leaves it to the handler if anything more needs doing. */
int buffer_emit(uint32_t kind, PyObject *subject);

/* Forgets a subject that has been freed, and appends a boundary with its key. */
int buffer_release(PyObject *subject_id);

/* For a forked child, before any Python code runs there. */
void buffer_leave_to_parent(void);

#endif
