/* Between two of torch's calls the caches are cold, and a Python wrapper costs microseconds. This
 * one also adds no frame to tracebacks, and gives a signal handler no place to raise. */
#include "span.h"

#include <stddef.h>
#include <structmember.h>

#include "buffer.h"
#include "updates.h"

typedef struct {
    PyObject_HEAD
    PyObject *original;
    PyObject *keyword; /* the name of the parameter that is its subject */
    PyObject *on_error;
    PyObject *attributes, *weak_references;
    uint32_t begin, end;
} Span;

static _Thread_local bool is_in_span;

void span_forget(void) {
    is_in_span = false;
}

/* Tells `on_error` of the exception that is set. It stays set, unless `on_error` raises too. */
static void report_error(Span *self) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(self->on_error, error, NULL);
    if (result) {
        Py_DECREF(result);
        PyErr_Restore(type, error, traceback);
    } else {
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
}

static PyObject *argument(PyObject *args, PyObject *keywords, Py_ssize_t position, PyObject *name) {
    PyObject *found = position < PyTuple_Size(args) ? PyTuple_GetItem(args, position)
                      : keywords                    ? PyDict_GetItem(keywords, name)
                                                    : NULL;
    return found ? found : Py_None;
}

/* A scaler's update is no span: spans may start inside it, and its subject is its second argument.
 */
static PyObject *span_call(PyObject *object, PyObject *args, PyObject *keywords) {
    Span *self = (Span *)object;
    bool is_update = self->begin == BEGIN_SCALED_UPDATE;
    int is_inner = is_update ? updates_is_inside() : is_in_span;
    if (is_inner) {
        return is_inner < 0 ? NULL : PyObject_Call(self->original, args, keywords);
    }
    bool *is_open = is_update ? &updates_in_scaler : &is_in_span;
    PyObject *subject = argument(args, keywords, is_update, self->keyword), *result = NULL;
    if (buffer_emit(self->begin, subject) == 0) {
        *is_open = true;
        result = PyObject_Call(self->original, args, keywords);
        *is_open = false;
    }
    if (result && buffer_emit(self->end, is_update ? subject : result) < 0) {
        Py_CLEAR(result);
    }
    if (result == NULL) {
        report_error(self);
    }
    return result;
}

static PyObject *span_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *original, *keyword, *on_error;
    unsigned int begin, end;
    if (!PyArg_ParseTuple(args, "OIIUO", &original, &begin, &end, &keyword, &on_error)) {
        return NULL;
    }
    if (begin >= MOST_KINDS || end >= MOST_KINDS) {
        return PyErr_Format(PyExc_ValueError, "a kind must be below %d", MOST_KINDS);
    }
    Span *self = (Span *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->original = Py_NewRef(original);
        self->keyword = Py_NewRef(keyword);
        self->on_error = Py_NewRef(on_error);
        self->begin = begin;
        self->end = end;
    }
    return (PyObject *)self;
}

/* There is no tp_clear: these never change, so a cycle is broken at one of its other links. */
static int span_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Span *)self)->original);
    Py_VISIT(((Span *)self)->on_error);
    Py_VISIT(((Span *)self)->attributes);
    return 0;
}

static void span_dealloc(PyObject *object) {
    Span *self = (Span *)object;
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    PyObject_ClearWeakRefs(object);
    Py_XDECREF(self->attributes);
    Py_DECREF(self->original);
    Py_DECREF(self->keyword);
    Py_DECREF(self->on_error);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

static PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(Span, attributes), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Span, weak_references), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL},
    {0},
};

/* As a method, it is called with `self` directly, and its `__get__` is not run. */
static PyType_Spec spec = {
    .name = "stepscope.runs._native.Span",
    .basicsize = sizeof(Span),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, span_new},
                             {Py_tp_call, span_call},
                             {Py_tp_members, members},
                             {Py_tp_getset, properties},
                             {Py_tp_traverse, span_traverse},
                             {Py_tp_dealloc, span_dealloc},
                             {0}},
};

PyObject *span_make_type(void) {
    return PyType_FromSpec(&spec);
}
