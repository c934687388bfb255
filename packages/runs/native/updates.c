#include "updates.h"

#include "buffer.h"

_Thread_local bool updates_in_scaler;

/* The frame that called the outermost update's first hook. These are only compared, never followed:
 * a reference to the frame would keep its tensors alive after an error. */
static _Thread_local const void *open_frame, *open_code;

static const void *code_of(PyObject *frame) {
    PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)frame);
    Py_DECREF(code); /* The frame still has it. */
    return code;
}

/* An update that raises skips its second hook, and shows only by leaving the stack. */
static int has_open_update_among(PyObject *innermost) {
    PyObject *frame = innermost;
    while (frame && frame != Py_None && !(frame == open_frame && code_of(frame) == open_code)) {
        PyObject *caller = PyObject_GetAttrString(frame, "f_back");
        Py_DECREF(frame);
        frame = caller;
    }
    int found = frame ? frame != Py_None : -1;
    Py_XDECREF(frame);
    if (found == 0) {
        open_frame = NULL;
    }
    return found;
}

int updates_is_inside(void) {
    PyObject *frame = open_frame && !updates_in_scaler ? (PyObject *)PyEval_GetFrame() : NULL;
    return frame ? has_open_update_among(Py_NewRef(frame)) : updates_in_scaler;
}

int updates_begin(PyObject *optimizer) {
    int is_inner = updates_in_scaler;
    PyObject *frame = is_inner ? NULL : (PyObject *)PyEval_GetFrame();
    if (frame && open_frame) { /* This frame may have the address of one that failed. */
        is_inner = has_open_update_among(PyObject_GetAttrString(frame, "f_back"));
    }
    if (frame && is_inner == 0) {
        open_frame = frame;
        open_code = code_of(frame);
    }
    return is_inner < 0 ? -1 : buffer_emit(is_inner ? BEGIN_INNER_UPDATE : BEGIN_UPDATE, optimizer);
}

int updates_end(PyObject *optimizer) {
    if (open_frame == NULL || open_frame != PyEval_GetFrame()) {
        return 0;
    }
    open_frame = NULL;
    return buffer_emit(END_UPDATE, optimizer);
}
