/* What `annotate` returns. Marks and pushed ranges use it too, for its label. */
#ifndef STEPSCOPE_ANNOTATION_H
#define STEPSCOPE_ANNOTATION_H

#include "hooks.h"

enum { MESSAGE, COLOR, DOMAIN, CATEGORY, PAYLOAD, FIELD_COUNT };
enum { ENTER, EXIT, METHOD_COUNT };

typedef struct Annotation {
    PyObject_HEAD
    PyObject *fields[FIELD_COUNT]; /* as the caller gave them */
    PyObject *style;               /* the same, checked by _style.py */
    PyObject *domain;              /* the style's */
    StepscopeLabel *label;
    struct Annotation *base;       /* with a payload: the one without, which owns the label */
    PyObject *bound[METHOD_COUNT]; /* made ahead, while it is in the cache */
    PyObject *push, *pop;          /* the NVTX tool's calls, made on first use */
    size_t entered, open;          /* blocks running, and those of them in open_ranges.c */
} Annotation;

extern PyTypeObject *annotation_type;

int annotation_prepare(void);

/* These return new references, or NULL with an exception set. The first ignores the payload. */
Annotation *annotation_new(PyObject *const *fields);
Annotation *annotation_with_payload(Annotation *base, PyObject *payload);

/* Bound methods refer back to it, so whoever binds them must unbind them. */
int annotation_bind(Annotation *self);
void annotation_unbind(Annotation *self);

PyObject *annotation_enter(Annotation *self);
PyObject *annotation_exit(Annotation *self);

#endif
