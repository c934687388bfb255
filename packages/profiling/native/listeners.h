/* Sending an event to whoever listens. Common cases are done here, and the rest by _listeners.py.
 * These functions need the GIL, and return 0, or -1 with an exception set. */
#ifndef STEPSCOPE_LISTENERS_H
#define STEPSCOPE_LISTENERS_H

#include "annotation.h"

int record_begin(Annotation *annotation, PyObject *payload, uint64_t task);

/* If an NVTX tool or torch.profiler listens, sets `*closer` to a new reference to a callable. */
int open_mirrors(Annotation *annotation, PyObject *payload, bool overlaps, PyObject **closer);

int send_mark(Annotation *annotation, PyObject *payload);

#endif
