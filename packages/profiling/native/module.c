/* The native twins of the functions in _annotations.py, which documents them. */
#include "cache.h"
#include "function.h"
#include "listeners.h"
#include "open_ranges.h"

static PyObject *field_names[FIELD_COUNT], *blue, *default_domain;

typedef struct {
    const char *function;
    int first, count; /* the fields that it takes */
} Signature;

static int field_named(const Signature *signature, PyObject *name) {
    int end = signature->first + signature->count;
    for (int i = signature->first; i < end; i++) {
        if (name == field_names[i]) {
            return i;
        }
    }
    for (int i = signature->first; i < end; i++) { /* It may not have been interned. */
        if (PyUnicode_Compare(name, field_names[i]) == 0) {
            return i;
        }
    }
    PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", signature->function,
                 name);
    return -1;
}

/* Puts borrowed arguments over the defaults in `fields`. */
static HOT int bind(const Signature *signature, PyObject *const *args, size_t flagged_count,
                    PyObject *keywords, PyObject **fields) {
    Py_ssize_t positional = positional_count(flagged_count);
    if (positional > signature->count) {
        PyErr_Format(PyExc_TypeError,
                     "%s() takes from 0 to %d positional arguments but %zd were given",
                     signature->function, signature->count, positional);
        return -1;
    }
    for (int i = 0; i < signature->count; i++) {
        if (i < positional) {
            fields[signature->first + i] = args[i];
        }
    }
    for (Py_ssize_t k = 0, named = keywords ? Py_SIZE(keywords) : 0; k < named; k++) {
        int field = field_named(signature, PyTuple_GetItem(keywords, k));
        if (field < 0) {
            return -1;
        }
        if (field - signature->first < positional) {
            PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument %R",
                         signature->function, field_names[field]);
            return -1;
        }
        fields[field] = args[positional + k];
    }
    return 0;
}

static inline PyObject *annotation_of(PyObject *const *fields) {
    Annotation *shared = cache_get(fields);
    if (shared == NULL || fields[PAYLOAD] == Py_None) {
        return (PyObject *)shared;
    }
    Annotation *own = annotation_with_payload(shared, fields[PAYLOAD]);
    Py_DECREF(shared);
    return (PyObject *)own;
}

static inline bool is_decoratable(PyObject *message) {
    return !PyUnicode_CheckExact(message) &&
           (PyCallable_Check(message) ||
            PyType_IsSubtype(Py_TYPE(message), (PyTypeObject *)hooks.classmethod));
}

static PyObject *decorate_bare(PyObject **fields) {
    PyObject *function = fields[MESSAGE];
    fields[MESSAGE] = Py_None;
    PyObject *annotation = annotation_of(fields);
    PyObject *wrapper = annotation ? CALL(hooks.decorate, annotation, function) : NULL;
    Py_XDECREF(annotation);
    return wrapper;
}

#define FUNCTION(name)                                                                             \
    static PyObject *name(PyObject *Py_UNUSED(self), PyObject *const *args, size_t count,          \
                          PyObject *keywords)

FUNCTION(annotate) {
    static const Signature signature = {"annotate", MESSAGE, FIELD_COUNT};
    PyObject *fields[] = {Py_None, Py_None, Py_None, Py_None, Py_None};
    if (bind(&signature, args, count, keywords, fields) < 0) {
        return NULL;
    }
    return is_decoratable(fields[MESSAGE]) ? decorate_bare(fields) : annotation_of(fields);
}

static inline PyObject *none_unless_failed(int status) {
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static inline PyObject *emit(const Signature *signature, PyObject *const *args, size_t count,
                             PyObject *keywords, int (*send)(Annotation *, PyObject *payload)) {
    PyObject *fields[] = {Py_None, blue, Py_None, Py_None, Py_None};
    Annotation *annotation =
        bind(signature, args, count, keywords, fields) < 0 ? NULL : cache_get(fields);
    if (annotation == NULL) {
        return NULL;
    }
    int status = send(annotation, fields[PAYLOAD]);
    Py_DECREF(annotation);
    return none_unless_failed(status);
}

FUNCTION(mark) {
    static const Signature signature = {"mark", MESSAGE, FIELD_COUNT};
    return emit(&signature, args, count, keywords, send_mark);
}

static int push(Annotation *annotation, PyObject *payload) {
    return open_range(annotation, payload, PUSHED);
}

FUNCTION(push_range) {
    static const Signature signature = {"push_range", MESSAGE, FIELD_COUNT};
    return emit(&signature, args, count, keywords, push);
}

FUNCTION(pop_range) {
    static const Signature signature = {"pop_range", DOMAIN, 1};
    PyObject *fields[FIELD_COUNT] = {[DOMAIN] = Py_None};
    if (bind(&signature, args, count, keywords, fields) < 0) {
        return NULL;
    }
    PyObject *given = fields[DOMAIN] == Py_None ? default_domain : fields[DOMAIN];
    PyObject *domain = PyUnicode_CheckExact(given)
                           ? Py_NewRef(given)
                           : CALL(hooks.to_text, field_names[DOMAIN], given);
    int status = domain ? close_pushed(domain) : -1;
    Py_XDECREF(domain);
    return none_unless_failed(status);
}

static inline PyObject *pass_annotation(PyObject *const *args, size_t count, PyObject *keywords,
                                        PyObject *(*method)(Annotation *)) {
    if (positional_count(count) == 1 && (keywords == NULL || Py_SIZE(keywords) == 0)) {
        if (Py_TYPE(args[0]) == annotation_type) {
            return method((Annotation *)args[0]);
        }
        if (args[0] == Py_None) {
            return Py_NewRef(Py_None);
        }
    }
    return PyErr_Format(PyExc_TypeError, "expected one annotation");
}

FUNCTION(enter) {
    return pass_annotation(args, count, keywords, annotation_enter);
}

FUNCTION(leave) {
    return pass_annotation(args, count, keywords, annotation_exit);
}

static int intern_names(void) {
    static const char *const names[] = {"message", "color", "domain", "category", "payload"};
    for (int i = 0; i < FIELD_COUNT; i++) {
        if (!(field_names[i] = PyUnicode_InternFromString(names[i]))) {
            return -1;
        }
    }
    blue = PyUnicode_InternFromString("blue");
    default_domain = blue ? PyUnicode_InternFromString("") : NULL;
    return default_domain ? 0 : -1;
}

static PyMethodDef methods[] = {
    {"connect", (PyCFunction)(void (*)(void))hooks_connect, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stepscope.profiling._native",
                                 .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    if (intern_names() < 0 || annotation_prepare() < 0) {
        return NULL;
    }
    PyObject *module = PyModule_Create(&definition);
#define ADD_FAILS(name) (function_add(module, #name, name) < 0)
    if (module && (ADD_FAILS(annotate) || ADD_FAILS(mark) || ADD_FAILS(push_range) ||
                   ADD_FAILS(pop_range) || ADD_FAILS(enter) || ADD_FAILS(leave))) {
        Py_CLEAR(module);
    }
    return module;
}
