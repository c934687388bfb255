/* The stream as a Python module. _native.pyi has the signatures, and twin.py the same in Python.
 */
#include <Python.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "label.h"
#include "rows.h"
#include "stream.h"

typedef struct {
    PyObject_HEAD
    StepscopeLabel *label;
} Handle;

static PyTypeObject *handle_type;
static PyObject *encode_value, *encode_thread_name, *report_failure;

static int text_of(PyObject *bytes, StepscopeText *text) {
    char *start;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(bytes, &start, &size) < 0) {
        return -1;
    }
    *text = (StepscopeText){start, (size_t)size};
    return 0;
}

static PyObject *handle_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *bytes;
    StepscopeText encoded;
    if (!PyArg_ParseTuple(args, "S", &bytes) || text_of(bytes, &encoded) < 0) {
        return NULL;
    }
    if (encoded.size > LONGEST_LABEL) {
        return PyErr_Format(PyExc_ValueError, "a label of %zu bytes is too long", encoded.size);
    }
    Handle *self = (Handle *)PyType_GenericAlloc(type, 0);
    if (self && !(self->label = label_from_encoded(encoded))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void handle_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    label_free(((Handle *)self)->label);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static int name_thread(void) {
    if (stream_thread_is_named() || encode_thread_name == NULL) {
        return 0;
    }
    StepscopeText name;
    PyObject *bytes = PyObject_CallNoArgs(encode_thread_name);
    int status = bytes ? text_of(bytes, &name) : -1;
    if (status == 0) {
        stream_name_thread(name);
    }
    Py_XDECREF(bytes);
    return status;
}

/* Sets `*owner` to the object, if any, that keeps the value's bytes alive. */
static int convert_value(PyObject *object, StepscopeValue *value, PyObject **owner) {
    if (PyFloat_Check(object)) {
        *value = (StepscopeValue){.type = STEPSCOPE_FLOAT, .real = PyFloat_AsDouble(object)};
        return 0;
    }
    if (PyLong_CheckExact(object)) {
        int overflow;
        value->type = STEPSCOPE_INTEGER;
        value->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (!overflow) {
            return 0;
        }
    }
    value->type = STEPSCOPE_JSON;
    *owner = PyObject_CallFunctionObjArgs(encode_value, object, NULL);
    return *owner ? text_of(*owner, &value->json) : -1;
}

static StepscopeLabel *label_of(PyObject *handle) {
    if (!PyObject_TypeCheck(handle, handle_type)) {
        PyErr_Format(PyExc_TypeError, "expected a Label, not %R", handle);
        return NULL;
    }
    return ((Handle *)handle)->label;
}

static PyObject *emit(StepscopeKind kind, PyObject *handle, PyObject *object, uint64_t key) {
    StepscopeLabel *label = NULL;
    bool needs_label = handle != Py_None || (kind != STEPSCOPE_STOP && kind != STEPSCOPE_PHASE);
    if (needs_label && !(label = label_of(handle))) {
        return NULL;
    }
    if (stream_recording) {
        StepscopeValue value;
        PyObject *owner = NULL;
        if (name_thread() < 0 || (object != Py_None && convert_value(object, &value, &owner) < 0)) {
            Py_XDECREF(owner);
            return NULL;
        }
        stream_write(kind, label, key, object == Py_None ? NULL : &value);
        Py_XDECREF(owner);
    }
    return Py_NewRef(Py_None);
}

typedef struct {
    const char *function;
    Py_ssize_t required, count;
    const char *names[3];
} Signature;

/* Sorts arguments into `slots`, by position and by name. Those not given are None. */
static inline int bind(const Signature *signature, PyObject *const *args, Py_ssize_t positional,
                       PyObject *keywords, PyObject *slots[3]) {
    for (Py_ssize_t i = 0; i < 3; i++) {
        slots[i] = i < positional ? args[i] : Py_None;
    }
    bool fits = positional <= signature->count;
    Py_ssize_t required = positional;
    for (Py_ssize_t k = 0; fits && keywords && k < PyTuple_Size(keywords); k++) {
        PyObject *name = PyTuple_GetItem(keywords, k);
        Py_ssize_t i = positional;
        while (i < signature->count &&
               PyUnicode_CompareWithASCIIString(name, signature->names[i])) {
            i++;
        }
        if ((fits = i < signature->count)) {
            slots[i] = args[positional + k];
            required += i < signature->required;
        }
    }
    if (!fits || required < signature->required) {
        PyErr_Format(PyExc_TypeError, "wrong arguments for %s()", signature->function);
        return -1;
    }
    return 0;
}

static inline PyObject *emit_keyed(StepscopeKind kind, PyObject *label, PyObject *value,
                                   PyObject *key) {
    uint64_t number = key == Py_None ? 0 : PyLong_AsUnsignedLongLongMask(key);
    return number == UINT64_MAX && PyErr_Occurred() ? NULL : emit(kind, label, value, number);
}

static PyObject *start_range(PyObject *label, PyObject *value) {
    uint64_t id = stream_next_id();
    PyObject *done = emit(STEPSCOPE_START, label, value, id);
    if (done == NULL) {
        return NULL;
    }
    Py_DECREF(done);
    return PyLong_FromUnsignedLongLong(id);
}

#define WRITER(name, call, required, count, ...)                                                   \
    static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *const *args,                 \
                               Py_ssize_t positional, PyObject *keywords) {                        \
        static const Signature signature = {#name, required, count, {__VA_ARGS__}};                \
        PyObject *arg[3];                                                                          \
        return bind(&signature, args, positional, keywords, arg) < 0 ? NULL : call;                \
    }

WRITER(begin, emit_keyed(STEPSCOPE_BEGIN, arg[0], arg[1], arg[2]), 1, 3, "label", "value", "task")
WRITER(end, emit_keyed(STEPSCOPE_END, arg[0], Py_None, arg[1]), 1, 2, "label", "task")
WRITER(mark, emit(STEPSCOPE_MARK, arg[0], arg[1], 0), 1, 2, "label", "value")
WRITER(counter, emit(STEPSCOPE_COUNTER, arg[0], arg[1], 0), 2, 2, "label", "value")
WRITER(log, emit(STEPSCOPE_LOG, arg[0], arg[1], 0), 2, 2, "label", "value")
WRITER(start, start_range(arg[0], arg[1]), 1, 2, "label", "value")
WRITER(stop, emit_keyed(STEPSCOPE_STOP, Py_None, Py_None, arg[0]), 1, 1, "range_id")
WRITER(enter_phase, emit(STEPSCOPE_PHASE, arg[0], Py_None, 0), 1, 1, "label")
WRITER(rename_phase, emit(STEPSCOPE_RENAME_PHASE, arg[0], Py_None, 0), 1, 1, "label")

static int write_phase(PyObject *change, PyObject *labels, uint64_t thread, StepscopeText name) {
    PyObject *when = PyTuple_GetItem(change, 0);
    PyObject *index = when ? PyTuple_GetItem(change, 1) : NULL;
    PyObject *handle = index ? PyObject_GetItem(labels, index) : NULL;
    StepscopeLabel *label = handle ? label_of(handle) : NULL;
    bool renames = when == Py_None;
    int64_t time = label && !renames ? PyLong_AsLongLong(when) : 0;
    bool failed = label == NULL || (time == -1 && PyErr_Occurred());
    if (!failed) {
        stream_write_for(thread, name, renames ? NULL : &time,
                         renames ? STEPSCOPE_RENAME_PHASE : STEPSCOPE_PHASE, label);
    }
    Py_XDECREF(handle);
    return failed ? -1 : 0;
}

static PyObject *write_phases(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *changes, *labels, *name;
    unsigned long long thread;
    if (!PyArg_ParseTuple(args, "O!OKU", &PyList_Type, &changes, &labels, &thread, &name)) {
        return NULL;
    }
    StepscopeText text;
    PyObject *bytes = PyUnicode_AsEncodedString(name, "utf-8", "surrogatepass");
    int status = bytes ? text_of(bytes, &text) : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_Size(changes); i++) {
        PyObject *change = Py_NewRef(PyList_GetItem(changes, i));
        status = write_phase(change, labels, thread, text);
        Py_DECREF(change);
    }
    Py_XDECREF(bytes);
    return status == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject *is_recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(stream_recording);
}

static void replace(PyObject **slot, PyObject *object) {
    PyObject *old = *slot;
    *slot = Py_NewRef(object);
    Py_XDECREF(old);
}

static PyObject *open_stream(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *stem;
    StepscopeText header;
    Py_ssize_t full_size;
    unsigned int kept, next_number, next_serial;
    PyObject *header_bytes, *value, *thread_name, *failure;
    if (!PyArg_ParseTuple(args, "(ySnII)IOOO", &stem, &header_bytes, &full_size, &kept,
                          &next_number, &next_serial, &value, &thread_name, &failure) ||
        text_of(header_bytes, &header) < 0) {
        return NULL;
    }
    Segments segments = {*stem ? strdup(stem) : NULL,
                         malloc(header.size),
                         header.size,
                         (size_t)full_size,
                         kept,
                         next_number};
    if (segments.header == NULL || (*stem && segments.stem == NULL)) {
        free(segments.stem);
        free(segments.header);
        return PyErr_NoMemory();
    }
    memcpy(segments.header, header.bytes, segments.header_size);
    replace(&encode_value, value);
    replace(&encode_thread_name, thread_name);
    replace(&report_failure, failure);
    stream_open(segments, next_serial);
    return Py_NewRef(Py_None);
}

static PyObject *close_stream(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    StreamEnd end = stream_close();
    return Py_BuildValue("IIi", end.next_number, end.next_serial, end.error);
}

static PyObject *drain(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    PyObject *list = PyList_New(0);
    for (Block *block = stream_drain(), *next; block; block = next) {
        if (list) {
            PyObject *bytes = PyBytes_FromStringAndSize((char *)block->words, block->size);
            if (bytes == NULL || PyList_Append(list, bytes) < 0) {
                Py_CLEAR(list);
            }
            Py_XDECREF(bytes);
        }
        next = block->next;
        free(block);
    }
    return list;
}

static int call_report_failure(void *Py_UNUSED(unused)) {
    int error = stream_error();
    PyObject *result =
        error ? PyObject_CallFunction(report_failure, "i", error) : Py_NewRef(Py_None);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The failed write may be on a thread with no GIL. If this call is lost, closing reports it. */
static void on_failure(void) {
    Py_AddPendingCall(call_report_failure, NULL);
}

#define FAST(name)                                                                                 \
    {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL | METH_KEYWORDS, NULL}

static PyMethodDef methods[] = {
    FAST(begin),
    FAST(end),
    FAST(mark),
    FAST(counter),
    FAST(log),
    FAST(start),
    FAST(stop),
    FAST(enter_phase),
    FAST(rename_phase),
    {"write_phases", write_phases, METH_VARARGS, NULL},
    {"is_recording", is_recording, METH_NOARGS, NULL},
    {"open_stream", open_stream, METH_VARARGS, NULL},
    {"close_stream", close_stream, METH_NOARGS, NULL},
    {"drain", drain, METH_NOARGS, NULL},
    {0},
};

static PyType_Spec handle_spec = {
    .name = "stepscope.core._native.Handle",
    .basicsize = sizeof(Handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = (PyType_Slot[]){{Py_tp_new, handle_new}, {Py_tp_dealloc, handle_dealloc}, {0}},
};

static StepscopeRecorder api = {
    .version = STEPSCOPE_RECORDER_VERSION,
    .recording = &stream_recording,
    .label_new = label_new,
    .label_free = label_free,
    .write = stream_write,
    .next_id = stream_next_id,
    .name_thread = name_thread,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stepscope.core._native",
                                 .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) {
    if ((errno = stream_prepare(on_failure))) {
        return PyErr_SetFromErrno(PyExc_ImportError);
    }
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL) {
        return NULL;
    }
    handle_type = (PyTypeObject *)PyType_FromSpec(&handle_spec);
    PyObject *capsule = handle_type ? PyCapsule_New(&api, STEPSCOPE_RECORDER_CAPSULE, NULL) : NULL;
    PyObject *rows_type = capsule ? PyType_FromSpec(&rows_spec) : NULL;
    if (rows_type == NULL || PyModule_AddObjectRef(module, "Rows", rows_type) < 0 ||
        PyModule_AddType(module, handle_type) < 0 ||
        PyModule_AddObjectRef(module, "api", capsule) < 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(rows_type);
    Py_XDECREF(capsule);
    return module;
}
