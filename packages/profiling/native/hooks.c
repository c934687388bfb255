#include "hooks.h"

Hooks hooks;
const StepscopeRecorder *recorder;

static PyObject *modules, *asyncio_name, *running_loop_name;

static int take(PyObject *keywords, const char *name, PyObject **slot) {
    PyObject *value = keywords ? PyDict_GetItemString(keywords, name) : NULL;
    if (value == NULL) {
        PyErr_Format(PyExc_TypeError, "connect() needs %s", name);
        return -1;
    }
    PyObject *old = *slot;
    *slot = Py_NewRef(value);
    Py_XDECREF(old);
    return 0;
}

PyObject *hooks_connect(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args),
                        PyObject *keywords) {
#define TAKE_FAILS(name) take(keywords, #name, &hooks.name) < 0 ||
    if (EACH_HOOK(TAKE_FAILS) false) {
        return NULL;
    }
    PyUnicode_InternInPlace(&hooks.profiler_module);
    PyUnicode_InternInPlace(&hooks.profiler_flag);
    if (modules == NULL) {
        if (!(asyncio_name = PyUnicode_InternFromString("_asyncio")) ||
            !(running_loop_name = PyUnicode_InternFromString("_get_running_loop"))) {
            return NULL;
        }
        modules = Py_NewRef(PyImport_GetModuleDict());
    }
    const StepscopeRecorder *api = PyCapsule_GetPointer(hooks.recorder, STEPSCOPE_RECORDER_CAPSULE);
    /* NVTX calls cannot ask Python for the thread's name, so at least this one gets it now. */
    if (api == NULL || api->name_thread() < 0) {
        return NULL;
    }
    recorder = api;
    Py_RETURN_NONE;
}

/* A borrowed global of a module, or NULL until the user has imported that. `*globals` remembers.
 * Looking each time is a few nanoseconds, and spares the user a hook on their imports. */
static inline PyObject *peek(PyObject **globals, PyObject *module_name, PyObject *name) {
    if (*globals == NULL) {
        PyObject *module = PyDict_GetItemWithError(modules, module_name);
        if (module == NULL || !PyModule_Check(module)) {
            return NULL;
        }
        *globals = Py_NewRef(PyModule_GetDict(module));
    }
    return PyDict_GetItemWithError(*globals, name);
}

bool is_profiling(void) {
    static PyObject *globals;
    return peek(&globals, hooks.profiler_module, hooks.profiler_flag) == Py_True &&
           hooks.enabled == Py_True;
}

PyObject *current_task(void) {
    static PyObject *globals, *get_running_loop;
    if (get_running_loop == NULL &&
        !(get_running_loop = Py_XNewRef(peek(&globals, asyncio_name, running_loop_name)))) {
        return Py_NewRef(Py_None);
    }
    PyObject *loop = PyObject_CallNoArgs(get_running_loop);
    if (loop == NULL || loop == Py_None) {
        return loop;
    }
    Py_DECREF(loop);
    return PyObject_CallNoArgs(hooks.current_task);
}
