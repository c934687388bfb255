/* What Python hands over on import: the recorder, and the functions that do all uncommon work. */
#ifndef STEPSCOPE_HOOKS_H
#define STEPSCOPE_HOOKS_H

#include <Python.h>

#include <stdbool.h>

#include "stepscope_recorder.h"

/* The keywords of `connect`, as _annotations.py passes them. */
#define EACH_HOOK(DO)                                                                              \
    DO(recorder)                                                                                   \
    DO(enabled)                                                                                    \
    DO(tool_attached)                                                                              \
    DO(profiler_module)                                                                            \
    DO(profiler_flag)                                                                              \
    DO(classmethod)                                                                                \
    DO(annotate)                                                                                   \
    DO(decorate)                                                                                   \
    DO(make_style)                                                                                 \
    DO(to_text)                                                                                    \
    DO(record_begin)                                                                               \
    DO(open_mirrors)                                                                               \
    DO(send_mark)                                                                                  \
    DO(push_and_pop)                                                                               \
    DO(current_task)                                                                               \
    DO(is_over)                                                                                    \
    DO(warn_of_unmatched_pop)

#define DECLARE_HOOK(name) PyObject *name;
typedef struct {
    EACH_HOOK(DECLARE_HOOK)
} Hooks;

extern Hooks hooks;

/* NULL until `connect`, as it stays in a Python that has loaded us only as its NVTX tool. */
extern const StepscopeRecorder *recorder;

PyObject *hooks_connect(PyObject *module, PyObject *args, PyObject *keywords);

#define HASH_MULTIPLIER 0x9E3779B97F4A7C15u /* spreads a number over the high bits */

/* On the path of every range, where a call costs as much as the work. */
#define HOT inline __attribute__((always_inline))

#define CALL(function, ...) PyObject_CallFunctionObjArgs(function, __VA_ARGS__, NULL)

/* Turns a call's result into 0, or -1 with an exception set. */
static inline int status_of(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static inline bool is_recording(void) {
    return *recorder->recording && hooks.enabled == Py_True;
}

static inline bool has_tool(void) {
    return hooks.tool_attached == Py_True;
}

/* Whether torch.profiler is active. */
bool is_profiling(void);

/* A new reference to the running asyncio task or None, or NULL with an exception set. */
PyObject *current_task(void);

#endif
