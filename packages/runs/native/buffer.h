/* The ring buffer of boundaries. _schema/boundaries.py gives its layout. All calls need the GIL. */
#ifndef STEPSCOPE_BUFFER_H
#define STEPSCOPE_BUFFER_H

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

enum { MOST_KINDS = 29 };

/* Call once. Returns the dict from a subject's id to (key, weak reference), or NULL. */
PyObject *buffer_prepare(void);

/* `memory` and `graph_counter` may be None. With no handler, boundaries are ignored. */
int buffer_attach(PyObject *memory, uint64_t keyed_kinds, PyObject *graph_counter,
                  PyObject *handler);

/* Appends a boundary unconditionally, and returns its time. */
int64_t buffer_append(uint32_t kind, uint32_t key, int64_t graph);

/* Appends a boundary, or leaves it to the handler if anything more needs doing. */
int buffer_emit(uint32_t kind, PyObject *subject, bool reads_graph);

/* Forgets a subject that has been freed, and appends a boundary of `kind` with its key. */
int buffer_release(uint32_t kind, PyObject *subject_id);

/* For a forked child, before any Python code runs there. */
void buffer_leave_to_parent(void);

#endif
