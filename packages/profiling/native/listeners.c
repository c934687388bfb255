#include "listeners.h"

/* Whether the recorder takes this payload as it is, as `value` or (for None) as no value. */
static inline bool is_simple(PyObject *payload, StepscopeValue *value) {
    if (PyFloat_CheckExact(payload)) {
        *value = (StepscopeValue){.type = STEPSCOPE_FLOAT, .real = PyFloat_AsDouble(payload)};
        return true;
    }
    if (PyLong_CheckExact(payload)) {
        int overflow;
        value->type = STEPSCOPE_INTEGER;
        value->integer = PyLong_AsLongLongAndOverflow(payload, &overflow);
        return !overflow;
    }
    return payload == Py_None;
}

static inline int write_event(StepscopeKind kind, Annotation *annotation, uint64_t task,
                              const StepscopeValue *value) {
    if (recorder->name_thread() < 0) {
        return -1;
    }
    recorder->write(kind, annotation->label, task, value);
    return 0;
}

HOT int record_begin(Annotation *annotation, PyObject *payload, uint64_t task) {
    StepscopeValue value;
    if (is_simple(payload, &value)) {
        return write_event(STEPSCOPE_BEGIN, annotation, task, payload == Py_None ? NULL : &value);
    }
    return status_of(PyObject_CallFunction(hooks.record_begin, "OOK", annotation->style, payload,
                                           (unsigned long long)task));
}

static int learn_push_and_pop(Annotation *annotation) {
    PyObject *push, *pop, *pair = CALL(hooks.push_and_pop, annotation->style);
    int status = pair && PyArg_ParseTuple(pair, "OO", &push, &pop) ? 0 : -1;
    if (status == 0 && annotation->push == NULL) { /* Another thread may have been quicker. */
        annotation->push = Py_NewRef(push);
        annotation->pop = Py_NewRef(pop);
    }
    Py_XDECREF(pair);
    return status;
}

HOT int open_mirrors(Annotation *annotation, PyObject *payload, bool overlaps, PyObject **closer) {
    if (is_profiling() || (has_tool() && (overlaps || payload != Py_None))) {
        *closer =
            CALL(hooks.open_mirrors, annotation->style, payload, overlaps ? Py_True : Py_False);
        if (*closer == NULL) {
            return -1;
        }
        if (*closer == Py_None) {
            Py_CLEAR(*closer);
        }
    } else if (has_tool()) {
        if ((annotation->push == NULL && learn_push_and_pop(annotation) < 0) ||
            status_of(PyObject_CallNoArgs(annotation->push)) < 0) {
            return -1;
        }
        *closer = Py_NewRef(annotation->pop);
    }
    return 0;
}

int send_mark(Annotation *annotation, PyObject *payload) {
    StepscopeValue value;
    if (!has_tool() && !is_profiling()) {
        if (!is_recording()) {
            return 0;
        }
        if (is_simple(payload, &value)) {
            return write_event(STEPSCOPE_MARK, annotation, 0, payload == Py_None ? NULL : &value);
        }
    }
    return status_of(CALL(hooks.send_mark, annotation->style, payload));
}
