/* The ranges that are open on each thread and task. _open_ranges.py is the same in Python.
 * These functions need the GIL, and return 0, or -1 with an exception set. */
#ifndef STEPSCOPE_OPEN_RANGES_H
#define STEPSCOPE_OPEN_RANGES_H

#include "annotation.h"

typedef enum { ENTERED, PUSHED } Opening;

int open_range(Annotation *annotation, PyObject *payload, Opening opening);

/* Closes the innermost block of this annotation, if it is open, and lowers its count. */
int close_entered(Annotation *annotation);

/* Closes the innermost pushed range of this domain, or warns. */
int close_pushed(PyObject *domain);

#endif
