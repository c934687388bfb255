/* The type Rows, which appends checksummed rows to a mapped file. */
#ifndef STEPSCOPE_ROWS_H
#define STEPSCOPE_ROWS_H

#include <Python.h>

extern PyType_Spec rows_spec;

#endif
