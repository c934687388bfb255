/* Between two of torch's calls the caches are cold, and a Python wrapper costs microseconds. This
 * one also adds no frame to tracebacks, and gives a signal handler no place to raise. */
#include "span.h"

#include "buffer.h"

typedef struct {
    PyObject_HEAD
    PyObject *original;
    PyObject *keyword; /* the name of its first parameter, which is the subject of `begin` */
    PyObject *on_error;
    uint32_t begin, end;
} Span;

static _Thread_local bool is_in_span;
static PyObject *method_type;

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

static PyObject *span_call(PyObject *object, PyObject *args, PyObject *keywords) {
    Span *self = (Span *)object;
    if (is_in_span) {
        return PyObject_Call(self->original, args, keywords);
    }
    PyObject *subject = PyTuple_Size(args) ? PyTuple_GetItem(args, 0)
                        : keywords         ? PyDict_GetItem(keywords, self->keyword)
                                           : NULL;
    PyObject *result = NULL;
    if (buffer_emit(self->begin, subject ? subject : Py_None, true) == 0) {
        is_in_span = true;
        result = PyObject_Call(self->original, args, keywords);
        is_in_span = false;
    }
    if (result && buffer_emit(self->end, result, false) < 0) {
        Py_CLEAR(result);
    }
    if (result == NULL) {
        report_error(self);
    }
    return result;
}

static PyObject *span_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    if (instance == NULL || instance == Py_None) {
        return Py_NewRef(self);
    }
    return PyObject_CallFunctionObjArgs(method_type, self, instance, NULL);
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

/* There is no tp_clear: the fields never change, so a cycle is broken at one of its other links. */
static int span_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Span *)self)->original);
    Py_VISIT(((Span *)self)->on_error);
    return 0;
}

static void span_dealloc(PyObject *object) {
    Span *self = (Span *)object;
    PyTypeObject *type = Py_TYPE(object);
    PyObject_GC_UnTrack(object);
    Py_DECREF(self->original);
    Py_DECREF(self->keyword);
    Py_DECREF(self->on_error);
    PyObject_GC_Del(object);
    Py_DECREF(type);
}

static PyType_Spec spec = {
    .name = "stepscope.runs._native.Span",
    .basicsize = sizeof(Span),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){{Py_tp_new, span_new},
                             {Py_tp_call, span_call},
                             {Py_tp_descr_get, span_get},
                             {Py_tp_traverse, span_traverse},
                             {Py_tp_dealloc, span_dealloc},
                             {0}},
};

PyObject *span_make_type(void) {
    PyObject *types = PyImport_ImportModule("types");
    method_type = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
    Py_XDECREF(types);
    return method_type ? PyType_FromSpec(&spec) : NULL;
}
