#include "function.h"

#include <structmember.h>

#define HAVE_VECTORCALL (1UL << 11)

typedef struct {
    PyObject_HEAD
    Vectorcall call;
    PyObject *attributes, *weak_references;
} Function;

/* For callers that do not speak vectorcall, such as `function.__call__`. */
static PyObject *call_with_tuple(PyObject *self, PyObject *args, PyObject *keywords) {
    enum { MOST = 16 };
    Py_ssize_t positional = PyTuple_Size(args), named = keywords ? PyDict_Size(keywords) : 0;
    if (positional + named > MOST) {
        return PyErr_Format(PyExc_TypeError, "%zd arguments are too many", positional + named);
    }
    PyObject *values[MOST], *name, *names = PyTuple_New(named);
    if (names == NULL) {
        return NULL;
    }
    for (Py_ssize_t i = 0; i < positional; i++) {
        values[i] = PyTuple_GetItem(args, i);
    }
    for (Py_ssize_t i = 0, at = 0; i < named; i++) {
        PyDict_Next(keywords, &at, &name, &values[positional + i]);
        PyTuple_SetItem(names, i, Py_NewRef(name));
    }
    PyObject *result = ((Function *)self)->call(self, values, (size_t)positional, names);
    Py_DECREF(names);
    return result;
}

/* Like a built-in function it does not bind. Having `__get__` makes `inspect.isroutine` true. */
static PyObject *get(PyObject *self, PyObject *Py_UNUSED(object), PyObject *Py_UNUSED(type)) {
    return Py_NewRef(self);
}

static PyObject *pickle_by_name(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyObject_GetAttrString(self, "__qualname__");
}

/* Lets a function stand in for a class: see _class_like.py. */
static PyObject *instance_check(PyObject *self, PyObject *instance) {
    PyObject *classes = PyObject_GetAttrString(self, "_classes");
    int answer = classes ? PyObject_IsInstance(instance, classes) : -1;
    Py_XDECREF(classes);
    return answer < 0 ? NULL : PyBool_FromLong(answer);
}

static PyObject *repr(PyObject *self) {
    PyObject *name = pickle_by_name(self, NULL);
    PyObject *text = name ? PyUnicode_FromFormat("<native function %S>", name) : NULL;
    Py_XDECREF(name);
    return text;
}

static void dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_ClearWeakRefs(self);
    Py_XDECREF(((Function *)self)->attributes);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMemberDef offsets[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Function, call), READONLY, NULL},
    {"__dictoffset__", T_PYSSIZET, offsetof(Function, attributes), READONLY, NULL},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Function, weak_references), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"__reduce__", pickle_by_name, METH_NOARGS, NULL},
    {"__instancecheck__", instance_check, METH_O, NULL},
    {0},
};

static PyType_Spec spec = {
    .name = "stepscope.profiling._native.Function",
    .basicsize = sizeof(Function),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION |
             HAVE_VECTORCALL,
    .slots =
        (PyType_Slot[]){
            {Py_tp_call, call_with_tuple},
            {Py_tp_descr_get, get},
            {Py_tp_repr, repr},
            {Py_tp_dealloc, dealloc},
            {Py_tp_members, offsets},
            {Py_tp_methods, methods},
            {Py_tp_getset,
             (PyGetSetDef[]){{.name = "__dict__", .get = PyObject_GenericGetDict}, {0}}},
            {0},
        },
};

int function_add(PyObject *module, const char *name, Vectorcall call) {
    static PyTypeObject *type;
    if (type == NULL && !(type = (PyTypeObject *)PyType_FromSpec(&spec))) {
        return -1;
    }
    Function *function = (Function *)PyType_GenericAlloc(type, 0);
    if (function == NULL) {
        return -1;
    }
    function->call = call;
    int status = PyModule_AddObjectRef(module, name, (PyObject *)function);
    Py_DECREF(function);
    return status;
}
