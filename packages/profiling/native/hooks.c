#include "hooks.h"

Hooks hooks;
const StepscopeRecorder *recorder;

static PyObject *modules, *asyncio_name;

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
        if (!(asyncio_name = PyUnicode_InternFromString("_asyncio"))) {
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
    return Py_NewRef(Py_None);
}

/* A module that we watch for and never import. Looking for it spares the user an import hook. */
typedef struct {
    PyObject *globals;    /* NULL until it is imported */
    Py_ssize_t looked_at; /* how many modules there were at the last look */
} Awaited;

static inline bool has_arrived(Awaited *awaited, PyObject *name) {
    if (awaited->globals == NULL && awaited->looked_at != PyDict_Size(modules)) {
        awaited->looked_at = PyDict_Size(modules);
        PyObject *module = PyDict_GetItemWithError(modules, name);
        if (module && PyModule_Check(module)) {
            awaited->globals = Py_NewRef(PyModule_GetDict(module));
        }
    }
    return awaited->globals != NULL;
}

HOT bool is_profiling(void) {
    static Awaited profiler;
    return has_arrived(&profiler, hooks.profiler_module) &&
           PyDict_GetItemWithError(profiler.globals, hooks.profiler_flag) == Py_True &&
           hooks.enabled == Py_True;
}

/* Asks asyncio's C module, at a tenth of the cost of asking _tasks.py. -1 on an exception. */
static inline int may_be_in_task(void) {
    static Awaited asyncio;
    static PyObject *get_running_loop, *running_tasks;
    if (get_running_loop == NULL) {
        if (!has_arrived(&asyncio, asyncio_name)) {
            return 0;
        }
        get_running_loop = Py_XNewRef(PyDict_GetItemString(asyncio.globals, "_get_running_loop"));
        if (get_running_loop == NULL) {
            return 1;
        }
        /* Up to Python 3.13, a dict has the running task of each loop in the process. */
        PyObject *tasks = PyDict_GetItemString(asyncio.globals, "_current_tasks");
        running_tasks = tasks && PyDict_Check(tasks) ? Py_NewRef(tasks) : NULL;
    }
    if (running_tasks && PyDict_Size(running_tasks) == 0) {
        return 0;
    }
    PyObject *loop = PyObject_CallNoArgs(get_running_loop);
    int is_running = loop ? loop != Py_None : -1;
    Py_XDECREF(loop);
    return is_running;
}

HOT PyObject *current_task(void) {
    int maybe = may_be_in_task();
    return maybe < 0 ? NULL : maybe ? PyObject_CallNoArgs(hooks.current_task) : Py_NewRef(Py_None);
}
