/* Finding each thread's outermost update. Updates nest under a scaler, under an optimizer that
 * wraps another, and through `super().step()`. */
#ifndef STEPSCOPE_UPDATES_H
#define STEPSCOPE_UPDATES_H

#include <Python.h>

#include <stdbool.h>

/* Set for the length of a scaler's update. */
extern _Thread_local bool updates_in_scaler;

/* 1 if the caller is inside an update, 0 if not, and -1 with an exception set. */
int updates_is_inside(void);

/* The hooks that one Python frame calls before and after an optimizer's update. */
int updates_begin(PyObject *optimizer);
int updates_end(PyObject *optimizer);

#endif
