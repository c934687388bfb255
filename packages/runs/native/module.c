/* The buffer and the wrapper as a Python module. _native.pyi has the signatures, and
 * _capture/boundaries_twin.py the same in Python. */
#include <Python.h>

#include <errno.h>
#include <pthread.h>

#include "buffer.h"
#include "span.h"
#include "updates.h"

static PyObject *none_unless_failed(int status) {
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *memory, *graph_counter, *handler;
    if (!PyArg_ParseTuple(args, "OOO", &memory, &graph_counter, &handler)) {
        return NULL;
    }
    return none_unless_failed(buffer_attach(memory, graph_counter, handler));
}

static PyObject *append(PyObject *Py_UNUSED(module), PyObject *args) {
    unsigned int kind, key;
    long long graph;
    if (!PyArg_ParseTuple(args, "IIL", &kind, &key, &graph)) {
        return NULL;
    }
    return PyLong_FromLongLong(buffer_append(kind, key, graph));
}

static PyObject *emit(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2) {
        return PyErr_Format(PyExc_TypeError, "emit() takes a kind and a subject");
    }
    long kind = PyLong_AsLong(args[0]);
    if (kind < 0 || kind >= MOST_KINDS) {
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "no kind is %ld", kind);
    }
    return none_unless_failed(buffer_emit((uint32_t)kind, args[1]));
}

static PyObject *begin_update(PyObject *Py_UNUSED(module), PyObject *const *args,
                              Py_ssize_t count) {
    return none_unless_failed(updates_begin(count ? args[0] : Py_None));
}

static PyObject *end_update(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    return none_unless_failed(updates_end(count ? args[0] : Py_None));
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *subject_id, *reference;
    if (!PyArg_ParseTuple(args, "O!O", &PyLong_Type, &subject_id, &reference)) {
        return NULL;
    }
    return none_unless_failed(buffer_release(subject_id));
}

static PyObject *thread_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLong(PyThread_get_thread_ident());
}

static void after_fork_in_child(void) {
    buffer_leave_to_parent();
    span_forget();
}

static PyMethodDef methods[] = {
    {"attach", attach, METH_VARARGS, NULL},
    {"append", append, METH_VARARGS, NULL},
    {"emit", (PyCFunction)(void (*)(void))emit, METH_FASTCALL, NULL},
    {"begin_update", (PyCFunction)(void (*)(void))begin_update, METH_FASTCALL, NULL},
    {"end_update", (PyCFunction)(void (*)(void))end_update, METH_FASTCALL, NULL},
    {"release", release, METH_VARARGS, NULL},
    {"thread_id", thread_id, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stepscope.runs._native",
                                 .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    if ((errno = pthread_atfork(NULL, NULL, after_fork_in_child))) {
        return PyErr_SetFromErrno(PyExc_ImportError);
    }
    PyObject *subjects = buffer_prepare();
    PyObject *span_type = subjects ? span_make_type() : NULL;
    PyObject *module = span_type ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "Span", span_type) < 0 ||
                   PyModule_AddObjectRef(module, "subjects", subjects) < 0)) {
        Py_CLEAR(module);
    }
    Py_XDECREF(span_type);
    return module;
}
