/* A C function that can carry attributes, which a built-in function cannot. They give it a
 * signature and a docstring, and tell torch.compile what to trace in its place. */
#ifndef STEPSCOPE_FUNCTION_H
#define STEPSCOPE_FUNCTION_H

#include "hooks.h"

/* The vectorcall protocol. Python 3.12 added it, as 3.11 has it, to the stable ABI. */
typedef PyObject *(*Vectorcall)(PyObject *self, PyObject *const *args, size_t flagged_count,
                                PyObject *keywords);

static inline Py_ssize_t positional_count(size_t flagged_count) {
    return (Py_ssize_t)(flagged_count & (SIZE_MAX >> 1));
}

int function_add(PyObject *module, const char *name, Vectorcall call);

#endif
