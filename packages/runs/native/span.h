/* A wrapper that reports a boundary before and after each call of a function. */
#ifndef STEPSCOPE_SPAN_H
#define STEPSCOPE_SPAN_H

#include <Python.h>

/* Returns the new type, or NULL. */
PyObject *span_make_type(void);

/* For a forked child, which may never return from the span that it was forked in. */
void span_forget(void);

#endif
