/* One annotation for each message, colour, domain and category, so that each is checked once. */
#ifndef STEPSCOPE_CACHE_H
#define STEPSCOPE_CACHE_H

#include "annotation.h"

/* A new reference to the annotation with these fields and no payload, or NULL with an exception. */
Annotation *cache_get(PyObject *const *fields);

#endif
